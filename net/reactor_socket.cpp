#include "net/reactor_socket.hpp"

#include <sys/socket.h>

#include "base/error.hpp"

namespace pgdyno::net {
namespace {

class ReactorSocket final : public Socket {
 public:
  ReactorSocket(Loop& loop, ReactorBuffers& buffers, Descriptor socket, Handler& handler)
      : Socket(handler),
        buffers_(buffers),
        socket_(std::move(socket)),
        watch_(loop, socket_.get(), [this](Watch::Event event) { on_event(event); }) {
    watch_.want(Watch::Event::readable);
  }

  void send(Bytes bytes) override {
    if (broken_ || shut_down_) return;
    if (unsent_.empty()) bytes.remove_prefix(write(bytes));
    if (bytes.empty()) return;
    if (!broken_) buffers_.pool.append(unsent_, bytes);
    // A broken socket is writable too, and that is how its handler hears of it.
    watch_.want(Watch::Event::writable);
  }

  std::size_t backlog() const override { return unsent_.size() - written_; }
  bool broken() const override { return broken_; }

  void shutdown() override {
    shut_down_ = true;
    if (unsent_.empty()) ::shutdown(socket_.get(), SHUT_WR);
  }

  void set_paused(bool paused) override {
    paused_ = paused;
    if (!paused_ && !ended_) watch_.want(Watch::Event::readable);
  }

 private:
  void close() override {
    if (backlog() > 0) write(Bytes(unsent_).substr(written_));
    buffers_.pool.give_back(unsent_);
    delete this;
  }

  // Each branch calls the handler last, since that may close the socket.
  void on_event(Watch::Event event) {
    if (event == Watch::Event::writable) return flush();
    if (paused_) return;
    const ssize_t size = ::recv(socket_.get(), buffers_.read.data(), buffers_.read.size(), 0);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) {
      ended_ = true;
      return handler()->on_end(size == 0 ? "" : errno_text(errno));
    }
    const Time now = Clock::now();
    watch_.want(Watch::Event::readable);
    if (size > 0) handler()->on_data({buffers_.read.data(), static_cast<std::size_t>(size)}, now);
  }

  void flush() {
    if (!broken_) written_ += write(Bytes(unsent_).substr(written_));
    if (!broken_ && backlog() > 0) {
      // A sender that keeps ahead never lets the buffer empty, so its written part must not pile up.
      if (written_ > backlog()) unsent_.erase(0, std::exchange(written_, 0));
      return watch_.want(Watch::Event::writable);
    }
    buffers_.pool.give_back(unsent_);
    written_ = 0;
    if (shut_down_) shutdown();
    handler()->on_drained();
  }

  std::size_t write(Bytes bytes) {
    const ssize_t size = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (size >= 0) return static_cast<std::size_t>(size);
    broken_ = errno != EAGAIN && errno != EINTR;
    return 0;
  }

  ReactorBuffers& buffers_;
  Descriptor socket_;
  Watch watch_;
  std::string unsent_;
  std::size_t written_ = 0;
  bool paused_ = false;
  bool ended_ = false;
  bool broken_ = false;
  bool shut_down_ = false;
};

}  // namespace

SocketPtr make_reactor_socket(Loop& loop, ReactorBuffers& buffers, Descriptor socket, Socket::Handler& handler) {
  return SocketPtr(new ReactorSocket(loop, buffers, std::move(socket), handler));
}

}  // namespace pgdyno::net
