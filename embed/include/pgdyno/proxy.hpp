// A proxy within the calling process, on a free port of 127.0.0.1.
#pragma once

#include <pgdyno/statistics.hpp>

#include <memory>

namespace pgdyno {

struct ProxyOptions {
  // As for pgdyno proxy --upstream: HOST:PORT, a socket folder or a URI.
  std::string upstream;
  // Needed if the server asks for no password and is not on TCP loopback. Any local user can then log in as the
  // server would let this process.
  bool allow_passwordless = false;
  MessageHandler on_message;  // Without one, it is silent.
};

// It relays on threads of its own. Errors are thrown as std::runtime_error.
class PGDYNO_EXPORT Proxy {
 public:
  explicit Proxy(const ProxyOptions& options);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy();

  std::uint16_t port() const;

  // Since the start. It counts every statement whose last reply a client has had.
  Statistics statistics() const;

  // Closes the port and the connections, giving open transactions a second, and returns the final statistics.
  Statistics stop();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace pgdyno
