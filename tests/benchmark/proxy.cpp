// The proxy beside PgBouncer and HAProxy, with pgbench and a real server on either side.
#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <list>
#include <thread>

#include "net/http.hpp"
#include "tests/benchmark/trial.hpp"
#include "tests/support/bench_run.hpp"
#include "tests/support/certificates.hpp"
#include "tests/support/peer.hpp"

namespace pgdyno::test {
namespace {

constexpr std::size_t pgbouncer = 2;
constexpr std::size_t haproxy = 3;
constexpr std::size_t floor = 4;
const Words contenders{"uring", "asio", "PgBouncer", "HAProxy", "floor"};

// One of the contenders, started afresh on the first core.
class Middle {
 public:
  Middle(const Settings& settings, std::size_t contender, bool tls = false, const Words& options = {})
      : tls_(tls), process_(on_first_core() + command(settings, contender) + options) {
    wait_for_port(port_);
  }

  static bool takes_part(const Settings& settings, std::size_t contender, bool tls = false) {
    // HAProxy cannot answer an SSLRequest.
    return contender < haproxy || (!tls && (contender != floor || !settings.floor.empty()));
  }

  std::string target() const { return conninfo(port_, real_database()) + (tls_ ? " sslmode=require" : ""); }
  std::uint16_t port() const { return port_; }
  protocol::Host metrics() const { return {"127.0.0.1", "", metrics_port_, ""}; }
  pid_t id() const { return process_.id(); }

  double cpu_us_during(const Words& client, Output& output) const {
    const double before = cpu_us_of(id());
    output = run_checked(client + Words{target()});
    return cpu_us_of(id()) - before;
  }

 private:
  Words command(const Settings& settings, std::size_t contender) const {
    const std::uint16_t server = real_server().port();
    const Identity& identity = certificates().proxy;
    if (contender == floor) return {settings.floor, "relay", std::to_string(port_), std::to_string(server), "uring"};
    if (contender == haproxy) {
      return {"haproxy", "-f",
              scratch_file(fmt::format(
                  "global\n nbthread 1\n maxconn 4000\nlisten pg\n mode tcp\n timeout client 1h\n timeout server 1h\n"
                  " timeout connect 1m\n bind 127.0.0.1:{}\n server pg 127.0.0.1:{}\n",
                  port_, server))};
    }
    if (contender != pgbouncer) {
      return ours("proxy", contender) +
             Words{"--listen",  std::to_string(port_),        "--upstream", std::to_string(server),
                   "--metrics", std::to_string(metrics_port_)} +
             (tls_ ? Words{"--tls-cert", identity.certificate, "--tls-key", identity.key} : Words{});
    }
    // It refuses to stay root, so its files must be readable by nobody's user.
    const std::string certificate = publish("crt", read_file(identity.certificate));
    const std::string tls =
        fmt::format("client_tls_sslmode = require\nclient_tls_cert_file = {}\nclient_tls_key_file = {}\n", certificate,
                    publish("key", read_file(identity.key)));
    return {"pgbouncer", "-q",
            publish("ini", fmt::format("[databases]\n* = host=127.0.0.1 port={} "
                                       "user=trust_user\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n"
                                       "unix_socket_dir =\nauth_type = any\npool_mode = session\nmax_client_conn = "
                                       "2000\ndefault_pool_size = 2000\n"
                                       "listen_backlog = 2000\nserver_tls_sslmode = disable\n{}{}",
                                       server, port_, ::geteuid() == 0 ? "user = nobody\n" : "", tls_ ? tls : ""))};
  }

  std::string publish(const char* name, const std::string& content) const {
    std::filesystem::permissions(folder_.path(), std::filesystem::perms::others_exec,
                                 std::filesystem::perm_options::add);
    write_whole_file(folder_ / name, content);
    return folder_ / name;
  }

  bool tls_;
  std::uint16_t port_ = study::free_port();
  std::uint16_t metrics_port_ = study::free_port();
  study::TemporaryFolder folder_{"pgdyno-benchmark"};
  Running process_;
};

Words pgbench(const Settings& settings, const std::string& script, int clients, const char* mode = "prepared") {
  const Words length = clients < 1000 ? Words{"-T", std::to_string(settings.seconds)}
                                      : Words{"-t", std::to_string(settings.seconds * 20)};
  return Words{postgres_program("pgbench"), "-n", "-M", mode, "-f", scratch_file(script), "-c",
               std::to_string(clients)} +
         length;
}

void cpu(const Settings& settings) {
  Table table(settings, "Proxy: µs of CPU for a transaction", contenders, "ours ÷ the cheaper peer",
              [](const std::vector<double>& figures, std::size_t ours) {
                return figures[ours] / std::fmin(figures[pgbouncer], figures[haproxy]);
              });
  const auto row = [&](const char* title, const Words& client, bool tls = false) {
    table.row(title, [&](std::size_t contender) -> std::optional<double> {
      // The floor's relay has no backpressure, and reorders a large reply.
      if (!Middle::takes_part(settings, contender, tls) ||
          (contender == floor && read_file(client[5]) != select_script))
        return std::nullopt;
      Output output;
      const double used = Middle(settings, contender, tls).cpu_us_during(client, output);
      return used / number_after(output.out, "actually processed: ");
    });
  };
  row("prepared select, 64 clients", pgbench(settings, select_script, 64));
  row("prepared select, 1 client", pgbench(settings, select_script, 1));
  row("10,000-row results, 4 clients", pgbench(settings, rows_script, 4));
  row("simple select, 64 clients", pgbench(settings, select_script, 64, "simple"));
  row("prepared select, 1000 clients", pgbench(settings, select_script, 1000));
  row("prepared select over TLS, 64 clients", pgbench(settings, select_script, 64), true);
  table.row("COPY in, for 1000 rows", [&](std::size_t contender) -> std::optional<double> {
    static const std::string database = real_server().create_database();
    if (contender == floor) return std::nullopt;
    const Middle middle(settings, contender);
    const double before = cpu_us_of(middle.id());
    run_checked({postgres_program("pgbench"), "-i", "-Idtg", "-s10", conninfo(middle.port(), database)});
    return (cpu_us_of(middle.id()) - before) / 1000;
  });
}

void capture(const Settings& settings) {
  Table table(settings, "Proxy: µs of CPU for a transaction, with a capture",
              {"uring", "asio", "uring without", "asio without"}, "with ÷ without",
              [](const std::vector<double>& figures, std::size_t ours) { return figures[ours] / figures[ours + 2]; });
  table.row("prepared select, 64 clients", [&](std::size_t contender) {
    Output output;
    const Middle middle(settings, contender % 2, false, contender < 2 ? Words{"--capture", scratch_path()} : Words{});
    const double used = middle.cpu_us_during(pgbench(settings, select_script, 64), output);
    return used / number_after(output.out, "actually processed: ");
  });
}

double latency_us(const Settings& settings, const std::string& target, const char* percentile,
                  const Words& options = {}) {
  const BenchRun run =
      run_script(select_script, Words{"-Mprepared", "-T", std::to_string(settings.seconds)} + options, target);
  if (run.status != 0) throw Error(run.err);
  return 1000 * run.latency(percentile);
}

void latency(const Settings& settings) {
  Table table(settings, "Proxy: µs for a lone client's prepared select", contenders + Words{"no proxy"});
  for (const char* percentile : {"p50", "p99"}) {
    table.row(percentile, [&](std::size_t contender) -> std::optional<double> {
      if (contender > floor) return latency_us(settings, conninfo(real_server().port(), real_database()), percentile);
      if (!Middle::takes_part(settings, contender)) return std::nullopt;
      return latency_us(settings, Middle(settings, contender).target(), percentile);
    });
  }
}

// Logs in, and runs a statement of its own on each connection.
void open_connections(const Middle& middle, std::list<Peer>& peers, std::size_t count, bool distinct) {
  while (peers.size() < count) {
    Peer& peer = peers.emplace_back(middle.port());
    peer.log_in(real_database());
    peer.query(fmt::format("SELECT 1 AS a{}", distinct ? peers.size() : 0));
  }
}

void memory(const Settings& settings) {
  Table table(settings, "Proxy: KiB of memory", {contenders.begin(), contenders.begin() + floor});
  table.row("a further idle connection", [&](std::size_t contender) {
    const Middle middle(settings, contender);
    std::list<Peer> peers;
    open_connections(middle, peers, 100, false);
    const double before = memory_kib(middle.id(), "VmRSS");
    open_connections(middle, peers, 600, false);
    return (memory_kib(middle.id(), "VmRSS") - before) / 500;
  });
}

void scrapes(const Settings& settings) {
  Table table(settings, "Proxy: scrapes with 1000 statements and 2000 connections", {"uring", "asio"});
  std::array<std::optional<Middle>, 2> middles;
  const auto full = [&](std::size_t contender) -> const Middle& {
    if (!middles[contender]) {
      std::list<Peer> peers;
      open_connections(middles[contender].emplace(settings, contender), peers, 2000, true);
    }
    return *middles[contender];
  };
  table.row("MiB", [&](std::size_t contender) {
    return static_cast<double>(net::http_get(full(contender).metrics(), "/metrics").body.size()) / (1U << 20U);
  });
  table.row("ms", [&](std::size_t contender) {
    const protocol::Host host = full(contender).metrics();
    const Time start = Clock::now();
    net::http_get(host, "/metrics");
    return to_milliseconds(Clock::now() - start);
  });
  for (const bool scraping : {false, true}) {
    table.row(scraping ? "p99 in µs at 2000 a second, scraped every second" : "p99 in µs at 2000 a second, not scraped",
              [&](std::size_t contender) {
                const Middle& middle = full(contender);
                // The scraper shares the proxy's core, so that it does not slow the server.
                std::optional<Running> scraper;
                const std::string loop = fmt::format(
                    "while exec 3<>/dev/tcp/127.0.0.1/{}; do printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3 "
                    ">/dev/null; sleep 1; done",
                    middle.metrics().port);
                if (scraping) scraper.emplace(on_first_core() + Words{"bash", "-c", loop});
                return latency_us(settings, middle.target(), "p99", {"-c8", "-R2000"});
              });
  }
}

void agreement(const Settings& settings) {
  Table table(settings, "Proxy: mean µs of one run, by who reports it", {"uring", "asio"});
  const std::string script = "SELECT pg_sleep(0.01);";
  table.row("pgbench's, less the proxy's, for a 10 ms statement", [&](std::size_t contender) {
    const Middle middle(settings, contender);
    const double reported = number_after(run_checked(pgbench(settings, script, 8) + Words{"-P60", middle.target()}).out,
                                         "latency average = ");
    const std::string metrics = net::http_get(middle.metrics(), "/metrics").body;
    const auto value = [&](const char* part) {
      return number_after(
          metrics, fmt::format("pgdyno_transaction_duration_seconds_{}{{source=\"proxy\",database=\"{}\"}}", part,
                               real_database()));
    };
    return 1e3 * reported - 1e6 * value("sum") / value("count");
  });
}

}  // namespace

void measure_proxy(const Settings& settings) {
  cpu(settings);
  capture(settings);
  latency(settings);
  memory(settings);
  scrapes(settings);
  agreement(settings);
}

}  // namespace pgdyno::test
