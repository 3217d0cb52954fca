#include "net/loop.hpp"

#include <sys/eventfd.h>

#include <csignal>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "net/backend.hpp"

namespace pgdyno::net {
namespace {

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
  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
  std::unique_ptr<Backend> backend;
  std::optional<Watch> mail;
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
  state_->backend = io == Io::uring ? make_uring_backend() : make_asio_backend(*this);
  Watch& mail = state_->mail.emplace(*this, state_->mailbox->bell.get(), [this](Watch::Event) {
    const auto tasks = state_->mailbox->take();
    state_->mail->want(Watch::Event::readable);
    for (const auto& task : tasks) task();
  });
  mail.want(Watch::Event::readable);
}

Loop::~Loop() { state_->mailbox->take(); }

void Loop::run_until(const std::function<bool()>& done) { state_->backend->run_until(done); }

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

Timer::Timer(Loop& loop, std::function<void()> on_expiry)
    : state_(loop.state_->backend->make_timer(std::move(on_expiry))) {}
Timer::~Timer() { state_->abandon(); }
void Timer::set(Time when) { state_->set(when); }
void Timer::cancel() { state_->cancel(); }

Watch::Watch(Loop& loop, int descriptor, std::function<void(Event)> on_event)
    : state_(loop.state_->backend->make_watch(descriptor, std::move(on_event))) {}
Watch::~Watch() { state_->abandon(); }
void Watch::want(Event event) { state_->want(event); }

Signals::Signals(Loop& loop, std::initializer_list<int> numbers, std::function<void(int)> on_signal)
    : state_(loop.state_->backend->catch_signals(numbers, std::move(on_signal))) {}
Signals::~Signals() { state_->abandon(); }

void block_signals_in_this_thread() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) ::sigaddset(&signals, number);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace pgdyno::net
