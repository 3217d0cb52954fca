#include "cli/tpcc.hpp"

#include <fmt/core.h>

#include "cli/commands.hpp"
#include "workload/tpcc_check.hpp"

namespace pgdyno::cli {

std::string tpcc_table(const metrics::Result& result, const metrics::LoadResult& load) {
  if (result.totals.transactions() == 0) return {};
  std::string text =
      fmt::format("\n{:<17}{:>11}{:>10}{:>10}{:>10}{:>10}\n", "response (ms)", "count", "mix %", "mean", "p90", "max");
  for (const metrics::ScriptResult& script : load.scripts) {
    const metrics::Distribution& times = script.totals.latency;
    text +=
        fmt::format("| {:<15}{:>11} {:>9.2f} {:>9.3f} {:>9.3f} {:>9.3f}\n", script.name, times.count,
                    100.0 * static_cast<double>(times.count) / static_cast<double>(result.totals.transactions()),
                    to_milliseconds(times.mean()), to_milliseconds(times.percentile(0.9)), to_milliseconds(times.max));
  }
  return text +
         fmt::format("\nnew orders a minute: {:.1f} (derived from TPC-C, and no audited result)\n",
                     60 * static_cast<double>(load.scripts[0].totals.transactions()) / to_seconds(result.duration));
}

bool print_tpcc_check(net::BlockingClient& client) {
  int broken = 0;
  workload::tpcc::check_consistency(client, [&broken](const workload::tpcc::Finding& finding) {
    const bool holds = finding.violations == 0;
    if (!holds) ++broken;
    Invocation::print(fmt::format("condition {:>2} {}: {}{}\n", finding.condition, holds ? "holds" : "FAILS",
                                  finding.rule,
                                  holds ? ""
                                        : fmt::format("; broken {} time{}, first at {}", finding.violations,
                                                      finding.violations == 1 ? "" : "s", finding.first)));
  });
  Invocation::print(broken == 0 ? "the data is consistent\n"
                                : fmt::format("the data is NOT consistent: it breaks {} of the conditions\n", broken));
  return broken == 0;
}

}  // namespace pgdyno::cli
