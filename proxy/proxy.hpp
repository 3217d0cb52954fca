// A running proxy: it accepts on the caller's loop and relays on threads of its own.
#pragma once

#include <memory>

#include "base/log.hpp"
#include "net/address.hpp"
#include "proxy/options.hpp"

namespace pgdyno::proxy {

class Proxy {
 public:
  // Listens at once, and throws if it cannot. It serves while `loop` runs.
  Proxy(net::Loop& loop, Options options, Log& log);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy();

  const net::Address& address() const;
  // Null if there is no metrics port.
  metrics::Exporter* exporter();
  const metrics::Registry& registry() const;
  net::Io io() const;

  // Returns once all that was relayed before the call has been counted; false if a thread does not answer. From any
  // thread, but not during stop().
  bool catch_up();

  // Throws, and keeps the old one, if a certificate for clients or for the server cannot be loaded.
  void reload_certificates();

  // Stops accepting, and ends each connection when it is between transactions or the drain time is up. Runs the loop
  // meanwhile; another interrupt of it cuts the wait short.
  metrics::Result stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pgdyno::proxy
