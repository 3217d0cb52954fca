#include "net/worker.hpp"

#include <sched.h>

#include <algorithm>

namespace pgdyno::net {

unsigned usable_cores() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) == 0) return static_cast<unsigned>(CPU_COUNT(&cores));
  return std::max(1U, std::thread::hardware_concurrency());
}

Worker::Worker(Loop& owner, Io io) : loop_(io) {
  thread_ = std::thread([this, &owner] {
    block_signals_in_this_thread();
    try {
      loop_.run_until([this] { return stopping_; });
    } catch (...) {
      owner.post([failure = std::current_exception()] { std::rethrow_exception(failure); });
    }
  });
}

void Worker::stop(const std::function<void()>& last) {
  if (!thread_.joinable()) return;
  loop_.post([this, last] {
    stopping_ = true;
    if (last) last();
  });
  thread_.join();
  if (!stopping_ && last) last();
}

}  // namespace pgdyno::net
