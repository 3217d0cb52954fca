#include "cli/commands.hpp"

#include <unistd.h>

#include <csignal>

namespace pgdyno::cli {

void Invocation::print(std::string_view text) { write_all(STDOUT_FILENO, text, "standard output"); }

Option Invocation::help_option(char letter, std::string usage, const std::vector<OptionGroup>& groups) {
  return {letter, "help", "", "show this help", [usage = std::move(usage), &groups](const Argument&) {
            print(usage + describe_options(groups));
            throw Finished();
          }};
}

void Invocation::catch_signals() {
  signals.emplace(loop, std::initializer_list<int>{SIGINT, SIGTERM}, [this](int number) {
    last_signal = number;
    loop.interrupt();
  });
}

}  // namespace pgdyno::cli
