// The real `pgdyno proxy`, on free ports and the back end under test.
#pragma once

#include "tests/support/command.hpp"
#include "tests/support/scrape.hpp"

namespace pgdyno::test {

class ProxyProcess {
 public:
  // Returns once it listens. `options` come last, so they can override --listen. `prefix` is for with_limits().
  explicit ProxyProcess(const std::string& upstream, const Words& options = {}, const Words& prefix = {});
  ProxyProcess(const ProxyProcess&) = delete;
  ProxyProcess& operator=(const ProxyProcess&) = delete;
  // Fails the test unless the proxy ends cleanly.
  ~ProxyProcess();

  std::uint16_t port() const { return port_; }
  std::uint16_t metrics_port() const { return metrics_port_; }
  Running& process() { return process_; }

  Scrape scrape() const { return Scrape::from_port(metrics_port_); }
  // A scrape from when no connection is open any more, so that everything has been counted.
  Scrape final_scrape() const;
  // SIGTERM, and a second signal so as not to wait for a drain or a last scrape.
  Output stop();

 private:
  Running process_;
  std::uint16_t port_ = 0;
  std::uint16_t metrics_port_ = 0;
};

}  // namespace pgdyno::test
