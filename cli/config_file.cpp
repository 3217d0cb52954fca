#include "cli/config_file.hpp"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"

namespace pgdyno::cli {
namespace {

toml::table parse(const std::string& path) {
  const std::string text = read_text_file(path, "configuration file");
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const toml::source_position& at = error.source().begin;
    throw Error(fmt::format("{}:{}:{}: {}", printable(path), at.line, at.column, printable(error.description())),
                "The file is TOML in UTF-8, with lines such as upstream = \"127.0.0.1:5432\" and threads = 2.");
  }
}

const Option& find_option(std::string_view key, const toml::node& value, std::span<const OptionGroup> groups) {
  std::vector<std::string_view> names;
  for (const OptionGroup& group : groups) {
    for (const Option& option : group.options) {
      if (option.name == key) return option;
      names.push_back(option.name);
    }
  }
  if (value.is_table() || value.is_array_of_tables()) {
    throw Error(fmt::format("unknown section \"{}\"", printable(key, 60)),
                "The file has no sections: put every key at the top.");
  }
  const std::string_view suggestion = closest(to_lower(key), names);
  throw Error(fmt::format("unknown key \"{}\"", printable(key, 60)), suggestion.empty()
                                                                         ? "The keys are the options that --help lists."
                                                                         : fmt::format("Did you mean {}?", suggestion));
}

// The value as it would stand on the command line. A message never repeats it, since it may hold a key's password.
std::string text_of(const Option& option, const toml::node& value) {
  const bool numeric = is_one_of(option.value, {"N", "SECONDS", "MS"});
  const bool port = option.value.find("PORT") != std::string_view::npos;
  if (value.is_integer() && (numeric || port)) return std::to_string(value.as_integer()->get());
  if (value.is_floating_point() && numeric) return fmt::format("{}", value.as_floating_point()->get());
  if (value.is_string() && !numeric) {
    const std::string& text = value.as_string()->get();
    if (text.find('\0') != std::string::npos) throw Error(fmt::format("{} has a NUL character", option.name));
    return text;
  }
  throw Error(fmt::format("{} must be a {}", option.name, numeric ? "number" : "string"),
              numeric ? fmt::format("Write {} = {}, without quotes or a unit.", option.name, option.value)
                      : fmt::format("Write {} = \"{}\".", option.name, option.value));
}

void apply(const Option& option, const toml::node& value) {
  const std::string name(option.name);
  if (!option.value.empty()) return option.apply({name, text_of(option, value)});
  if (!value.is_boolean()) throw Error(name + " must be true or false", "Write it without quotes.");
  if (value.as_boolean()->get()) option.apply({name, ""});
}

}  // namespace

void apply_config_file(const std::string& path, std::span<const OptionGroup> groups) {
  const toml::table table = parse(path);
  // The table is sorted by name, but the mistake to report is the first in the file.
  std::vector<const toml::key*> keys;
  for (const auto& [key, value] : table) keys.push_back(&key);
  std::ranges::sort(keys, {}, [](const toml::key* key) { return key->source().begin.line; });
  for (const toml::key* key : keys) {
    try {
      const toml::node& value = *table.get(key->str());
      apply(find_option(key->str(), value, groups), value);
    } catch (const Error& error) {
      throw Error(fmt::format("{}:{}: {}", printable(path), key->source().begin.line, error.what()), error.hint());
    }
  }
}

}  // namespace pgdyno::cli
