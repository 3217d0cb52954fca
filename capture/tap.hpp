// Records one connection, from the approval of its login on. It runs on a relay's thread, and only copies.
#pragma once

#include "capture/writer.hpp"

namespace pgdyno::capture {

class Tap {
 public:
  Tap(Writer::Lane& lane, const Opening& opening, Time now);

  void from_client(Bytes bytes, Time now);
  // Every reply of a read, and then end_read().
  void reply(const protocol::Message& message);
  void replies(char type, std::size_t count) {
    if (recording()) append_reply(lane_.replies, {type, count});
  }
  void end_read(Time now, bool mid_message);
  void hang_up(Time now);
  // Nothing is recorded after it. `goes_on` says that the connection has not really ended.
  void close(Time now, bool goes_on = false);

 private:
  bool recording() const { return traffic_ && lane_.active(); }
  std::size_t length_before_password(Bytes bytes);

  Writer::Lane& lane_;
  std::uint64_t connection_;
  bool traffic_;
  bool closed_ = false;
  // Where the client's current message stands.
  std::uint8_t header_bytes_ = 0;
  std::uint32_t length_ = 0;
  std::uint32_t body_left_ = 0;
};

}  // namespace pgdyno::capture
