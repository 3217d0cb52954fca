#include "net/loop.hpp"

#include <boost/asio/bind_allocator.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <sys/eventfd.h>

#include <csignal>
#include <memory_resource>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "net/backend.hpp"

namespace pgdyno::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

// The state of a Timer, Watch or Signals outlives its owner until Asio has let go of every handler that names it.
template <class State>
class Hold {
 public:
  explicit Hold(State* state) : state_(state) { ++state_->holds; }
  Hold(Hold&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  ~Hold() {
    if (state_ != nullptr && --state_->holds == 0) delete state_;
  }
  State* operator->() const { return state_; }

  // Ends the owner's own hold.
  static Hold abandon(State* state) {
    state->abandoned = true;
    --state->holds;
    return Hold(state);
  }

 private:
  State* state_;
};

struct Held {
  int holds = 1;
  bool abandoned = false;
};

// Other threads reach the loop through this, which lets the loop itself run without any lock.
struct Mailbox {
  Mailbox() : bell(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!bell) throw Error("cannot create an event loop: " + errno_text(errno), "Raise the limit with ulimit -n.");
  }

  void post(std::function<void()> task) {
    const std::lock_guard lock(mutex);
    tasks.push_back(std::move(task));
    if (tasks.size() == 1) ::eventfd_write(bell.get(), 1);
  }

  std::vector<std::function<void()>> take() {
    const std::lock_guard lock(mutex);
    eventfd_t count = 0;
    ::eventfd_read(bell.get(), &count);
    return std::exchange(tasks, {});
  }

  Descriptor bell;
  std::mutex mutex;
  std::vector<std::function<void()>> tasks;
};

}  // namespace

struct Loop::State {
  // Asio recycles only two handlers a thread by itself; with the pool, no wait allocates once as many have been
  // pending.
  template <class Handler>
  auto pooled(Handler handler) {
    return asio::bind_allocator(std::pmr::polymorphic_allocator<std::byte>(&handler_memory), std::move(handler));
  }

  std::pmr::unsynchronized_pool_resource handler_memory;
  asio::io_context context{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
  std::optional<Watch> mail;
  std::unique_ptr<Backend> backend;
};

Io choose_io(Io wanted) {
  if (wanted == Io::asio) return Io::asio;
  const std::string obstacle = probe_uring();
  if (obstacle.empty()) return Io::uring;
  if (wanted == Io::automatic) return Io::asio;
  throw Error("io_uring cannot be used here: " + obstacle,
              "Use --io auto or --io asio. io_uring needs Linux 6.0, and containers often forbid it.");
}

std::string_view io_name(Io io) { return io == Io::asio ? "asio" : io == Io::uring ? "uring" : "auto"; }

Loop::Loop(Io io) : state_(std::make_unique<State>()) {
  Watch& mail = state_->mail.emplace(*this, state_->mailbox->bell.get(), [this](Watch::Event) {
    state_->mail->want(Watch::Event::readable);
    for (const auto& task : state_->mailbox->take()) task();
  });
  mail.want(Watch::Event::readable);
  state_->backend = io == Io::uring ? make_uring_backend(*this) : make_reactor_backend(*this);
}

Loop::~Loop() {
  state_->mailbox->take();
  state_->backend.reset();
}

void Loop::run_until(const std::function<bool()>& done) {
  for (state_->backend->before_wait(); !done(); state_->backend->before_wait()) state_->context.run_one();
}

void Loop::run_for(Duration duration, const std::function<bool()>& done) {
  bool expired = false;
  Timer timer(*this, [&expired] { expired = true; });
  timer.set(duration);
  run_until([&] { return expired || done(); });
}

void Loop::post(std::function<void()> task) { state_->mailbox->post(std::move(task)); }

std::shared_ptr<void> Loop::offload(std::function<void()> work, std::function<void()> then) {
  auto pending = std::make_shared<std::function<void()>>(std::move(then));
  std::thread([work = std::move(work), mailbox = state_->mailbox, weak = std::weak_ptr(pending)] {
    block_signals_in_this_thread();
    work();
    mailbox->post([weak] {
      if (const auto continuation = weak.lock()) (*continuation)();
    });
  }).detach();
  return pending;
}

SocketPtr Loop::adopt(Descriptor socket, Socket::Handler& handler) {
  return state_->backend->adopt(std::move(socket), handler);
}

struct Timer::State : Held {
  State(Loop::State& owner, std::function<void()> callback)
      : loop(owner), timer(owner.context), on_expiry(std::move(callback)) {}

  Loop::State& loop;
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, asio::io_context::executor_type> timer;
  std::function<void()> on_expiry;
  // Asio cannot recall a handler that is already due, so a stale one is recognised by this.
  std::uint64_t generation = 0;
};

Timer::Timer(Loop& loop, std::function<void()> on_expiry) : state_(new State(*loop.state_, std::move(on_expiry))) {}

Timer::~Timer() {
  cancel();
  Hold<State>::abandon(state_);
}

void Timer::set(Time when) {
  state_->timer.expires_at(when);
  state_->timer.async_wait(state_->loop.pooled([state = Hold(state_), generation = ++state_->generation](error_code) {
    if (state->generation == generation) state->on_expiry();
  }));
}

void Timer::cancel() {
  ++state_->generation;
  error_code ignored;
  state_->timer.cancel(ignored);
}

struct Watch::State : Held {
  State(Loop::State& owner, std::function<void(Event)> callback)
      : loop(owner), descriptor(owner.context), on_event(std::move(callback)) {}

  Loop::State& loop;
  asio::posix::basic_stream_descriptor<asio::io_context::executor_type> descriptor;
  std::function<void(Event)> on_event;
  std::array<bool, 2> waiting{};
};

Watch::Watch(Loop& loop, int descriptor, std::function<void(Event)> on_event) {
  auto state = std::make_unique<State>(*loop.state_, std::move(on_event));
  state->descriptor.assign(descriptor);
  state_ = state.release();
}

Watch::~Watch() { Hold<State>::abandon(state_)->descriptor.release(); }

void Watch::want(Event event) {
  const auto index = static_cast<std::size_t>(event);
  if (std::exchange(state_->waiting[index], true)) return;
  using Base = asio::posix::descriptor_base;
  state_->descriptor.async_wait(event == Event::readable ? Base::wait_read : Base::wait_write,
                                state_->loop.pooled([state = Hold(state_), event, index](error_code) {
                                  state->waiting[index] = false;
                                  if (!state->abandoned) state->on_event(event);
                                }));
}

struct Signals::State : Held {
  State(Loop::State& owner, std::function<void(int)> callback)
      : signals(owner.context), on_signal(std::move(callback)) {}

  void wait() {
    signals.async_wait([state = Hold(this)](error_code error, int number) {
      if (error || state->abandoned) return;
      state->wait();
      state->on_signal(number);
    });
  }

  asio::signal_set signals;
  std::function<void(int)> on_signal;
};

Signals::Signals(Loop& loop, std::initializer_list<int> numbers, std::function<void(int)> on_signal)
    : state_(new State(*loop.state_, std::move(on_signal))) {
  for (const int number : numbers) state_->signals.add(number);
  state_->wait();
}

Signals::~Signals() {
  error_code error;
  const auto state = Hold<State>::abandon(state_);
  error = state->signals.clear(error);
  error = state->signals.cancel(error);
}

void block_signals_in_this_thread() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) ::sigaddset(&signals, number);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace pgdyno::net
