// Asks for a password on the terminal.
#pragma once

#include <optional>
#include <string>

namespace pgdyno::cli {

// Nothing if the process has no terminal. Throws Interrupted on Ctrl-C, with the terminal restored.
std::optional<std::string> ask_password(std::string_view prompt);

}  // namespace pgdyno::cli
