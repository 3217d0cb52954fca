// A thread that runs one Loop.
#pragma once

#include <exception>
#include <thread>

#include "net/loop.hpp"

namespace pgdyno::net {

// The cores that this process may run on.
unsigned usable_cores();

class Worker {
 public:
  // An exception that ends the thread is thrown again from the run of `owner`.
  Worker(Loop& owner, Io io);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop({}); }

  // Other threads may only post to it.
  Loop& loop() { return loop_; }

  // Runs `last` on the thread, to destroy what lives there, and waits for the thread to end.
  void stop(const std::function<void()>& last);

 private:
  Loop loop_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace pgdyno::net
