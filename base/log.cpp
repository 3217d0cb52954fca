#include "base/log.hpp"

#include <spdlog/async_logger.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <map>
#include <mutex>

#include "base/text.hpp"
#include "base/time.hpp"

namespace pgdyno {
namespace {

constexpr int lines_per_window = 10;
constexpr Duration window = 10s;
constexpr std::size_t queued_lines = 1024;

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

std::string with_count(std::string_view message, std::uint64_t left_out) {
  return left_out == 0 ? std::string(message) : fmt::format("{} ({} similar lines were left out)", message, left_out);
}

}  // namespace

struct Log::State {
  struct Topic {
    Time window_end;
    int lines = 0;
    std::uint64_t left_out = 0;
    Level level = Level::info;
    std::string latest;  // Of the lines left out.
  };

  std::string program;
  Style style = Style::terminal;
  std::shared_ptr<spdlog::logger> logger;
  std::shared_ptr<spdlog::details::thread_pool> writer;  // Ends first, so that it never outlives the logger.
  std::function<void(std::string_view)> sink;            // Where there is no logger.
  std::mutex mutex;
  std::map<std::string, Topic, std::less<>> topics;
};

Log::Log(std::string program, Style style, Level level) : state_(std::make_unique<State>()), level_(level) {
  state_->program = std::move(program);
  state_->style = style;
  auto sink = std::make_shared<spdlog::sinks::stderr_sink_mt>();
  if (style == Style::terminal) {
    state_->logger = std::make_shared<spdlog::logger>("", std::move(sink));
  } else {
    state_->writer = std::make_shared<spdlog::details::thread_pool>(queued_lines, 1);
    state_->logger = std::make_shared<spdlog::async_logger>("", std::move(sink), state_->writer,
                                                            spdlog::async_overflow_policy::overrun_oldest);
  }
  const char* pattern = style == Style::terminal ? "%v"
                        : style == Style::text   ? "%Y-%m-%dT%H:%M:%S.%eZ %v"
                                                 : R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ",%v})";
  state_->logger->set_pattern(pattern, spdlog::pattern_time_type::utc);
}

Log::Log(std::string program, std::function<void(std::string_view)> sink)
    : state_(std::make_unique<State>()), level_(Level::info) {
  state_->program = std::move(program);
  state_->sink = std::move(sink);
}

Log::~Log() {
  // On a terminal the last word belongs to the result.
  if (state_->style == Style::terminal) return;
  for (const auto& [name, topic] : state_->topics) {
    if (topic.left_out > 0) write(topic.level, with_count(topic.latest, topic.left_out - 1));
  }
}

void Log::write(Level level, std::string_view message, std::string_view hint) {
  if (!enabled(level)) return;
  const std::string_view name = level_names[static_cast<std::size_t>(level)];
  std::string line;
  switch (state_->style) {
    case Style::terminal:
      line = state_->program + ": " + (level == Level::info ? "" : fmt::format("{}: ", name));
      line += printable_lines(message);
      if (!hint.empty()) line += fmt::format("\n{}: hint: {}", state_->program, printable_lines(hint));
      break;
    case Style::text:
      line = fmt::format("{}: {}", name, printable(message));
      if (!hint.empty()) line += fmt::format(" (hint: {})", printable(hint));
      break;
    case Style::json:
      line = fmt::format(R"("level":"{}","message":{})", name, json_string(message));
      if (!hint.empty()) line += R"(,"hint":)" + json_string(hint);
      break;
  }
  plain(line);
}

void Log::limited(Level level, std::string_view topic, std::string_view message, std::string_view hint) {
  if (!enabled(level)) return;
  std::uint64_t left_out = 0;
  {
    const std::lock_guard lock(state_->mutex);
    State::Topic& state = state_->topics[std::string(topic)];
    if (const Time now = Clock::now(); now >= state.window_end) state = {now + window, 0, state.left_out, level};
    if (state.lines == lines_per_window) {
      ++state.left_out;
      state.latest = message;
      return;
    }
    ++state.lines;
    left_out = std::exchange(state.left_out, 0);
  }
  write(level, with_count(message, left_out), hint);
}

void Log::plain(std::string_view line) {
  if (state_->logger) return state_->logger->log(spdlog::level::info, spdlog::string_view_t(line.data(), line.size()));
  const std::lock_guard lock(state_->mutex);
  if (state_->sink) state_->sink(line);
}

}  // namespace pgdyno
