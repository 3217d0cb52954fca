// Options from a TOML file, whose keys are the long names of the same table that reads the command line.
#pragma once

#include "cli/arguments.hpp"

namespace pgdyno::cli {

// A flag is a boolean. An option whose value the help calls N, SECONDS or MS is a number, and any other is a string.
// Errors name the file and the line.
void apply_config_file(const std::string& path, std::span<const OptionGroup> groups);

}  // namespace pgdyno::cli
