// One io_uring instance with its ring of receive buffers.
#pragma once

#include <liburing.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "protocol/wire.hpp"

namespace pgdyno::net {

class Ring {
 public:
  // Throws std::system_error where the kernel refuses.
  Ring();
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  int descriptor() const { return ring_.ring_fd; }

  // These queue a request, whose completions carry `tag`. Tag 0 is taken.
  void receive_repeatedly(int socket, std::uint64_t tag);
  void receive_once(int socket, std::uint64_t tag);
  void await_hang_up(int socket, std::uint64_t tag);
  void send(int socket, Bytes bytes, std::uint64_t tag);
  void cancel(std::uint64_t tag);
  void submit();

  struct Completion {
    std::uint64_t tag = 0;
    int result = 0;
    unsigned flags = 0;

    bool more() const { return (flags & IORING_CQE_F_MORE) != 0; }
  };
  bool next(Completion& completion);
  bool wait(Completion& completion, int timeout_ms);

  // The bytes of a receive, which stay valid until they are recycled.
  Bytes received(const Completion& completion) const;
  void recycle(const Completion& completion);

  // Buffers go round in turn, so each one in circulation costs memory and cache. There are few until they run out.
  void add_buffers(std::size_t sockets);

 private:
  struct Unmap {
    void operator()(char* memory) const;
  };

  io_uring_sqe* entry();
  io_uring_buf_ring* buffer_ring() const;
  char* buffer(unsigned id) const;
  void provide(unsigned id);

  io_uring ring_{};
  std::unique_ptr<char, Unmap> memory_;
  unsigned circulating_ = 0;
};

}  // namespace pgdyno::net
