// Picks the subcommand, and turns whatever it throws into one message and an exit status.
#include <fmt/core.h>

#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/version.hpp"
#include "cli/commands.hpp"

namespace pgdyno::cli {
namespace {

constexpr std::string_view usage = R"(pgdyno measures PostgreSQL.

Usage: pgdyno COMMAND [OPTION]...

Commands:
  bench   generate load, with pgbench's options and scripts
  proxy   relay connections to a server, and time every statement
  demo    show both at work, with a throwaway PostgreSQL and Prometheus

pgdyno COMMAND --help lists a command's options; pgdyno --version gives the version.
)";

int dispatch(Invocation& invocation) {
  if (invocation.program == "pgbench") return run_bench(invocation);
  if (invocation.arguments.empty()) throw Error("no command was given", "pgdyno --help lists them.");
  const std::string command = invocation.arguments[0];
  invocation.arguments.erase(invocation.arguments.begin());
  if (command == "bench") return run_bench(invocation);
  if (command == "proxy") return run_proxy(invocation);
  if (command == "demo") return run_demo(invocation);
  if (is_one_of(command, {"--help", "-h", "-?", "help"})) {
    Invocation::print(usage);
  } else if (is_one_of(command, {"--version", "-V"})) {
    Invocation::print(fmt::format("pgdyno {}\n", version()));
  } else {
    const std::string_view suggestion = closest(command, std::array<std::string_view, 3>{"bench", "proxy", "demo"});
    throw Error(fmt::format("unknown command \"{}\"", printable(command, 60)),
                suggestion.empty() ? "pgdyno --help lists the commands." : fmt::format("Did you mean {}?", suggestion));
  }
  return exit_done;
}

int run(std::span<char*> words) {
  const bool as_pgbench = !words.empty() && std::filesystem::path(words[0]).filename() == "pgbench";
  const std::string program = as_pgbench ? "pgbench" : "pgdyno";
  std::optional<Invocation> invocation;
  try {
    Invocation& current = invocation.emplace();
    current.program = program;
    if (!words.empty()) current.arguments.assign(words.begin() + 1, words.end());
    return dispatch(current);
  } catch (const Finished&) {
    return exit_done;
  } catch (const Interrupted&) {
    Log(program).info("interrupted");
    return invocation && invocation->last_signal != 0 ? invocation->interrupted_status() : 128 + SIGINT;
  } catch (const Error& error) {
    Log(program).error(error.what(), error.hint());
  } catch (const std::exception& error) {
    Log(program).error(error.what());
  }
  return invocation ? invocation->failure_status : exit_could_not_start;
}

}  // namespace
}  // namespace pgdyno::cli

int main(int argc, char** argv) {
  // A closed pipe or a file size limit must be an error that can be reported, not a silent death.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return pgdyno::cli::run({argv, static_cast<std::size_t>(argc)});
}
