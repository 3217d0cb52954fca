// The generator beside pgbench.
#include <fmt/core.h>
#include <sys/resource.h>

#include <numeric>

#include "base/text.hpp"
#include "tests/benchmark/trial.hpp"

namespace pgdyno::test {
namespace {

constexpr std::size_t pgbench = 2;
constexpr std::size_t floor = 3;

Words tool(std::size_t contender) {
  return contender == pgbench ? Words{postgres_program("pgbench")} : ours("bench", contender);
}

double children_cpu_us() {
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  return static_cast<double>((usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
                             usage.ru_stime.tv_usec);
}

// Of the whole process, connecting and reporting included.
double cpu_per_transaction(const Words& command) {
  const double before = children_cpu_us();
  const Output output = run_checked(on_first_core() + command);
  return (children_cpu_us() - before) / number_after(output.out, "actually processed: ");
}

class GeneratorBenchmark {
 public:
  explicit GeneratorBenchmark(const Settings& settings)
      : settings_(settings),
        server_(settings.floor.empty()
                    ? Words{std::filesystem::read_symlink("/proc/self/exe"), "--serve", std::to_string(port_)}
                    : Words{settings.floor, "server", std::to_string(port_)}) {
    wait_for_port(port_);
  }

  void cpu() {
    Table table(settings_, "Generator: µs of CPU for a transaction", {"uring", "asio", "pgbench", "floor"},
                "pgbench ÷ ours",
                [](const std::vector<double>& figures, std::size_t ours) { return figures[pgbench] / figures[ours]; });
    for (const int clients : {1, 64, 1000}) {
      table.row(fmt::format("{} client{}", clients, clients > 1 ? "s" : ""),
                [&](std::size_t contender) -> std::optional<double> {
                  if (contender != floor)
                    return cpu_per_transaction(tool(contender) + load(select_script, clients) + Words{conninfo(port_)});
                  if (settings_.floor.empty()) return std::nullopt;
                  return cpu_per_transaction({settings_.floor, "client", std::to_string(port_), std::to_string(clients),
                                              std::to_string(settings_.seconds), "uring"});
                });
    }
    std::string pipeline = "\\startpipeline\n";
    for (int i = 0; i < 50; ++i) pipeline += select_script;
    const auto row = [&](const char* title, const Words& options, bool real) {
      table.row(title, [&](std::size_t contender) -> std::optional<double> {
        if (contender == floor) return std::nullopt;
        return cpu_per_transaction(tool(contender) + options + Words{real ? real_target() : conninfo(port_)});
      });
    };
    row("1000 clients paced at 10,000 a second", load(select_script, 1000) + Words{"-R10000"}, false);
    row("pipelines of 50, 64 clients", load(pipeline + "\\endpipeline\n", 64), false);
    row("10,000-row results, 4 clients, real server", load(rows_script, 4), true);
  }

  // Without connecting, which at 10,000 clients would be much of a short run.
  void many_clients() {
    Table table(settings_, "Generator: µs of CPU for a transaction, once connected", {"uring", "asio", "pgbench"});
    for (const int clients : {1000, 10000}) {
      table.row(fmt::format("{} clients", clients), [&](std::size_t contender) {
        const Running running(endless(contender, clients));
        const auto seconds = static_cast<std::size_t>(settings_.seconds);
        wait_for_progress(running, 2);
        const double before = cpu_us_of(running.id());
        const std::vector<double> rates = wait_for_progress(running, 2 + seconds);
        return (cpu_us_of(running.id()) - before) / std::reduce(rates.begin() + 2, rates.end());
      });
    }
  }

  void memory() {
    Table table(settings_, "Generator: KiB of memory for a further client", {"uring", "asio", "pgbench"});
    for (const auto& range : {std::pair{1, 1000}, {1000, 10000}}) {
      table.row(fmt::format("from {} to {} clients", range.first, range.second), [&](std::size_t contender) {
        return (peak_kib(contender, range.second) - peak_kib(contender, range.first)) / (range.second - range.first);
      });
    }
  }

  void real_server_results() {
    Table table(settings_, "Generator: against a real server", {"uring", "asio", "pgbench"}, "ours ÷ pgbench",
                [](const std::vector<double>& figures, std::size_t ours) { return figures[ours] / figures[pgbench]; });
    for (const int clients : {1, 64, 1000}) {
      table.row(fmt::format("tps, {} client{}", clients, clients > 1 ? "s" : ""), [&](std::size_t contender) {
        // A fixed amount of work, because pgbench's -T includes connecting.
        const std::string each = std::to_string(settings_.seconds * 20000 / clients);
        const Words options{"-n", "-Mprepared", "-f", scratch_file(select_script), "-c", std::to_string(clients), "-t",
                            each, real_target()};
        return number_after(run_checked(on_first_core() + tool(contender) + options).out, "tps = ");
      });
    }
    table.row("seconds for `-i -s 10`", [&](std::size_t contender) {
      static const std::string database = real_server().create_database();
      return number_after(
          run_checked(on_first_core() + tool(contender) + Words{"-i", "-s10", conninfo(real_server().port(), database)})
              .err,
          "done in ");
    });
  }

 private:
  static std::string real_target() { return conninfo(real_server().port(), real_database()); }

  Words load(const std::string& script, int clients) const {
    return {"-n", "-Mprepared",
            "-f", scratch_file(script),
            "-c", std::to_string(clients),
            "-T", std::to_string(settings_.seconds)};
  }

  Words endless(std::size_t contender, int clients) const {
    return on_first_core() + tool(contender) + load(select_script, clients) + Words{"-T120", "-P1", conninfo(port_)};
  }

  // The tps of each progress line.
  static std::vector<double> wait_for_progress(const Running& running, std::size_t lines) {
    std::vector<double> rates;
    const auto enough = [&] {
      const std::string text = running.err();
      rates.clear();
      for (const std::string_view line : split(text, '\n')) {
        if (line.starts_with("progress") && line.find(" tps") != std::string::npos)
          rates.push_back(number_after(std::string(line), " s, "));
      }
      return rates.size() >= lines;
    };
    if (!eventually(enough)) throw Error("a run showed no progress:\n" + running.err());
    return rates;
  }

  double peak_kib(std::size_t contender, int clients) const {
    const Running running(endless(contender, clients));
    wait_for_progress(running, 1);
    return memory_kib(running.id(), "VmHWM");
  }

  const Settings& settings_;
  std::uint16_t port_ = study::free_port();
  Running server_;
};

}  // namespace

void measure_generator(const Settings& settings) {
  GeneratorBenchmark benchmark(settings);
  benchmark.cpu();
  benchmark.many_clients();
  benchmark.memory();
  benchmark.real_server_results();
}

}  // namespace pgdyno::test
