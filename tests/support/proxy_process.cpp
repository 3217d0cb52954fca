#include "tests/support/proxy_process.hpp"

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace pgdyno::test {
namespace {

// The number that ends just before `marker`.
std::uint16_t port_before(const std::string& log, std::string_view marker) {
  const std::string head = log.substr(0, log.rfind(marker));
  return static_cast<std::uint16_t>(parse_integer(head.substr(head.find_last_not_of("0123456789") + 1)).value_or(0));
}

}  // namespace

ProxyProcess::ProxyProcess(const std::string& upstream, const Words& options, const Words& prefix)
    : process_(prefix +
               Words{pgdyno_path(), "proxy", "--io", std::string(net::io_name(io())), "--upstream", upstream,
                     "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"} +
               options) {
  const auto listening = [this] { return process_.err().find("/metrics") != std::string::npos; };
  eventually([&] { return listening() || process_.ended(); });
  if (!listening()) throw Error("the proxy did not start: " + process_.err());
  port_ = port_before(process_.err(), " and relaying");
  metrics_port_ = port_before(process_.err(), "/metrics");
}

ProxyProcess::~ProxyProcess() {
  try {
    const Output output = stop();
    EXPECT_EQ(output.status, 0) << output;
  } catch (const Error& error) {
    ADD_FAILURE() << error.what();
  }
}

Scrape ProxyProcess::final_scrape() const {
  EXPECT_TRUE(eventually([this] { return scrape().sum("pgdyno_connections") == 0; }));
  return scrape();
}

Output ProxyProcess::stop() {
  process_.signal(SIGTERM);
  process_.signal(SIGINT);
  return process_.wait();
}

}  // namespace pgdyno::test
