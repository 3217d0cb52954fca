// Messages on standard error, through spdlog. A Log is passed to whoever needs it; there is no global one.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace pgdyno {

class Log {
 public:
  enum class Level { debug, info, warning, error };
  static constexpr std::array<std::string_view, 4> level_names{"debug", "info", "warning", "error"};
  enum class Style {
    terminal,  // "pgdyno: error: ...", written before the call returns.
    text,      // With a timestamp, written by another thread so that a blocked reader cannot stall the caller.
    json,      // The same, as one JSON object a line.
  };

  explicit Log(std::string program, Style style = Style::terminal, Level level = Level::info);
  // In the terminal's style, but to `sink` alone, or to nowhere if that is empty.
  Log(std::string program, std::function<void(std::string_view)> sink);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  bool enabled(Level level) const { return level >= level_; }
  void write(Level level, std::string_view message, std::string_view hint = {});

  void debug(std::string_view message) { write(Level::debug, message); }
  void info(std::string_view message) { write(Level::info, message); }
  void warning(std::string_view message, std::string_view hint = {}) { write(Level::warning, message, hint); }
  void error(std::string_view message, std::string_view hint = {}) { write(Level::error, message, hint); }

  // For what a peer can cause at will: at most ten lines in ten seconds for each topic. The next line that passes says
  // how many were left out. A text or JSON log ends with each topic's latest line that was held back.
  void limited(Level level, std::string_view topic, std::string_view message, std::string_view hint = {});

  // A line without any prefix, for output whose form other programs rely on.
  void plain(std::string_view line);

 private:
  struct State;
  std::unique_ptr<State> state_;
  Level level_;
};

}  // namespace pgdyno
