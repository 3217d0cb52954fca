#include "proxy/observer.hpp"

#include <gtest/gtest.h>

#include "metrics/exposition.hpp"
#include "tests/support/peer.hpp"
#include "tests/support/scrape.hpp"

namespace pgdyno::proxy {
namespace {

using test::message;
namespace frontend = protocol::frontend;

std::string text(std::string_view value) { return std::string(value) + '\0'; }
std::string query(std::string_view sql) { return message('Q', text(sql)); }
std::string done() { return message('C', text("SELECT 1")) + message('Z', "I"); }
Time at(int seconds) { return Time{} + 1h + seconds * 1s; }

struct Watched {
  Watched() { observer.from_server(message('Z', "I"), at(0)); }
  test::Scrape scrape(int seconds = 0) const { return test::Scrape(metrics::exposition(registry, at(seconds))); }

  Options options;
  Log log{"test", Log::Style::terminal, Log::Level::error};
  metrics::Registry registry{"proxy", 1};
  ObserverContext context{options, registry.shards()[0], log};
  Observer observer{context, {}, "client", at(0)};
};

TEST(Observer, CountsTheSameWhereverTheBytesAreCut) {
  std::string requests;
  frontend::parse(requests, std::string(100, 's'), "SELECT 'it''s', $1 /* c */");
  frontend::bind(requests, "p", std::string(70, 's'), std::array<frontend::Parameter, 1>{"value"});
  frontend::execute(requests, "p");
  frontend::sync(requests);
  const std::string replies = message('1') + message('2') + message('D', std::string(30, 'x')) + done();
  const auto counted = [&](std::size_t size) {
    Watched watched;
    for (std::size_t i = 0; i < requests.size(); i += size)
      watched.observer.from_client(requests.substr(i, size), at(1));
    for (std::size_t i = 0; i < replies.size(); i += size) watched.observer.from_server(replies.substr(i, size), at(3));
    EXPECT_TRUE(watched.observer.idle());
    return metrics::exposition(watched.registry, at(3));
  };
  const std::string whole = counted(1000);
  EXPECT_EQ(test::Scrape(whole).seconds("select ?, ?"), 2);
  for (std::size_t size = 1; size < 40; ++size) ASSERT_EQ(counted(size), whole) << size;
}

TEST(Observer, ShowsARunningStatementWithItsAge) {
  Watched watched;
  watched.observer.from_client(query("SELECT a"), at(1));
  EXPECT_EQ(watched.scrape(8).statement("pgdyno_statement_running_seconds", "select a"), 7);
  EXPECT_EQ(watched.scrape(8).sum("pgdyno_connections", {{"state", "active"}}), 1);
  watched.observer.from_server(done(), at(9));
  EXPECT_TRUE(watched.scrape(10).find("pgdyno_statement_running_seconds").empty());
}

TEST(Observer, ASlowClientsTimeGoesToTheStatementThatWaits) {
  Watched watched;
  watched.observer.from_client(query("SELECT a"), at(0));
  watched.observer.from_server(message('D'), at(1));
  watched.observer.set_waiting_for_client(true, at(1));
  EXPECT_EQ(watched.scrape().sum("pgdyno_connections", {{"state", "waiting_for_client"}}), 1);
  watched.observer.set_waiting_for_client(false, at(4));
  watched.observer.from_server(done(), at(5));

  // The next one is sent while the client is still behind with those replies.
  watched.observer.set_waiting_for_client(true, at(5));
  watched.observer.from_client(query("SELECT b"), at(10));
  watched.observer.set_waiting_for_client(false, at(17));
  watched.observer.from_server(done(), at(18));

  const test::Scrape scrape = watched.scrape();
  EXPECT_EQ(scrape.statement("pgdyno_statement_client_wait_seconds_total", "select a"), 3);
  EXPECT_EQ(scrape.statement("pgdyno_statement_client_wait_seconds_total", "select b"), 7);
  EXPECT_EQ(scrape.seconds("select b"), 8);
}

TEST(Observer, LexesAsTheServerSaysItDoes) {
  Watched watched;
  watched.observer.from_server(message('S', text("standard_conforming_strings") + text("off")), at(0));
  watched.observer.from_client(query("SELECT 'a\\' secret'"), at(1));
  watched.observer.from_server(done(), at(2));
  EXPECT_EQ(watched.scrape().calls("select ?"), 1);
}

TEST(Observer, ShowsNoTextWhoseStringsItCannotBeSureOf) {
  const std::string unsure = query("SELECT 'a\\' secret \\' b' -- '");
  Watched watched;
  // Pipelining alone is no reason for doubt.
  watched.observer.from_client(query("SELECT a") + query("SELECT a LIKE b ESCAPE '\\'"), at(1));
  watched.observer.from_client(query("SET standard_conforming_strings = off") + unsure + query("SELECT 'a'"), at(1));
  for (int i = 0; i < 5; ++i) watched.observer.from_server(done(), at(2));
  const test::Scrape scrape = watched.scrape();
  EXPECT_EQ(scrape.calls("select a like b escape ?"), 1);
  EXPECT_EQ(scrape.calls("other"), 1);
  EXPECT_EQ(scrape.calls("select ?"), 1);

  Observer early(watched.context, {}, "client", at(3));
  early.from_client(query("SELECT 'a\\' secret \\' b'' c"), at(3));
  early.from_server(message('Z', "I") + done(), at(4));
  EXPECT_EQ(watched.scrape().calls("other"), 2);
}

TEST(Observer, StopsTimingAfterAMalformedRequest) {
  for (const std::string& request : {message('Q', "no end"), message('B', text("p")), message('?')}) {
    Watched watched;
    watched.observer.from_client(request + query("SELECT 1"), at(1));
    watched.observer.from_server(done(), at(2));
    const test::Scrape scrape = watched.scrape();
    EXPECT_EQ(scrape.sum("pgdyno_decode_errors_total"), 1);
    EXPECT_EQ(scrape.sum("pgdyno_connections", {{"state", "untracked"}}), 1);
    EXPECT_EQ(scrape.sum("pgdyno_statement_duration_seconds_count"), 0);
  }
}

}  // namespace
}  // namespace pgdyno::proxy
