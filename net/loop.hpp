// An event loop for one thread, and the things that wait on it. Asio or io_uring runs it; no header includes Asio.
// Every object here may be destroyed at any time on the loop's thread, in its own callback too.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>

#include "base/file.hpp"
#include "base/time.hpp"
#include "net/socket.hpp"

namespace pgdyno::net {

class Waiter;
class TimerState;
class WatchState;

enum class Io { automatic, asio, uring };

// Turns `automatic` into io_uring where this process may use it, and into Asio's reactor elsewhere. Throws, with the
// reason, if io_uring was demanded and cannot be had.
Io choose_io(Io wanted);
std::string_view io_name(Io io);

class Loop {
 public:
  explicit Loop(Io io = Io::asio);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // Asks `done` before each wait.
  void run_until(const std::function<bool()>& done);
  void run_for(Duration duration, const std::function<bool()>& done);

  // The one call that is safe from other threads. Tasks run in the order posted.
  void post(std::function<void()> task);

  // Runs `work`, which may block, on a thread of its own, and then `then` here. Dropping the result cancels `then`;
  // `work` still finishes, so it must own what it touches.
  [[nodiscard]] std::shared_ptr<void> offload(std::function<void()> work, std::function<void()> then);

  // Takes over a connected, non-blocking socket and starts reading.
  SocketPtr adopt(Descriptor socket, Socket::Handler& handler);

  // The user's requests to stop, which whoever waits on this loop should heed. A second one means "now".
  void interrupt() { ++interrupts_; }
  int interrupts() const { return interrupts_; }

 private:
  friend class Timer;
  friend class Watch;
  friend class Signals;
  struct State;

  std::unique_ptr<State> state_;
  int interrupts_ = 0;
};

class Timer {
 public:
  Timer(Loop& loop, std::function<void()> on_expiry);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  // Replaces any earlier time.
  void set(Time when);
  void set(Duration delay) { set(Clock::now() + delay); }
  void cancel();

 private:
  TimerState* state_;
};

// One-shot waits for a descriptor, which must outlive the watch.
class Watch {
 public:
  enum class Event { readable, writable };

  Watch(Loop& loop, int descriptor, std::function<void(Event)> on_event);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  // Does nothing if that wait is already under way.
  void want(Event event);

 private:
  WatchState* state_;
};

// Only one loop of a process may have these, and it must be Asio's.
class Signals {
 public:
  Signals(Loop& loop, std::initializer_list<int> numbers, std::function<void(int)> on_signal);
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals();

 private:
  Waiter* state_;
};

// Leaves signals to the thread that has Signals, so that they interrupt no other thread's system calls.
void block_signals_in_this_thread();

}  // namespace pgdyno::net
