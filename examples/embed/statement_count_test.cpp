// Asserts how many statements some code sends, which is how a test catches a query in a loop.
// It needs psql, and a server that PGHOST, PGPORT, PGUSER and PGPASSWORD describe. It changes nothing there.
#include <gtest/gtest.h>
#include <pgdyno/proxy.hpp>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

// The code under test. Yours takes a port too, and may use any driver.
int run_psql(std::uint16_t port, const char* script) {
  const std::string command = "psql -X -q -v ON_ERROR_STOP=1 -o /dev/null -h 127.0.0.1 -p " + std::to_string(port);
  std::FILE* psql = ::popen(command.c_str(), "w");
  if (psql == nullptr) return -1;
  std::fputs(script, psql);
  return ::pclose(psql);
}

int list_types_one_by_one(std::uint16_t port) {
  return run_psql(port, "SELECT 'SELECT typname FROM pg_type WHERE oid = ' || oid FROM pg_type LIMIT 20 \\gexec\n");
}

int list_types_at_once(std::uint16_t port) { return run_psql(port, "SELECT typname FROM pg_type LIMIT 20;\n"); }

std::string setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

pgdyno::ProxyOptions server() {
  pgdyno::ProxyOptions options;
  options.upstream = setting("PGHOST", "127.0.0.1") + ":" + setting("PGPORT", "5432");
  return options;
}

TEST(ListTypes, OneByOneSendsAStatementForEachRow) {
  const pgdyno::Proxy proxy(server());
  ASSERT_EQ(list_types_one_by_one(proxy.port()), 0);
  const pgdyno::Statistics sent = proxy.statistics();
  EXPECT_EQ(sent.calls(), 21);
  EXPECT_EQ(sent.calls("SELECT typname FROM pg_type WHERE oid = $1"), 20);
}

TEST(ListTypes, AtOnceSendsOne) {
  const pgdyno::Proxy proxy(server());
  ASSERT_EQ(list_types_at_once(proxy.port()), 0);
  const pgdyno::Statistics sent = proxy.statistics();
  ASSERT_EQ(sent.calls(), 1);
  EXPECT_EQ(sent.statements[0].rows, 20);
}

}  // namespace
