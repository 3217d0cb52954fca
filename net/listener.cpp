#include "net/listener.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"

namespace pgdyno::net {
namespace {

constexpr int accepts_per_turn = 64;
constexpr int backlog = 65535;  // The kernel lowers it to net.core.somaxconn.

// A socket file that nobody answers on was left by a process that died.
void remove_stale_socket(const Address& address) {
  struct stat status{};
  if (::lstat(address.path().c_str(), &status) != 0 || !S_ISSOCK(status.st_mode)) return;
  const Descriptor probe(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (::connect(probe.get(), address.data(), address.size()) != 0 && errno == ECONNREFUSED) {
    ::unlink(address.path().c_str());
  }
}

// Leaves the reason in errno if it fails.
std::optional<ListeningSockets::Entry> listen_on(const Address& address) {
  if (!address.path().empty()) remove_stale_socket(address);
  Descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) return std::nullopt;
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (::bind(socket.get(), address.data(), address.size()) != 0 || ::listen(socket.get(), backlog) != 0) {
    return std::nullopt;
  }
  // Like PostgreSQL's own socket: the folder's permissions and the login decide who gets in.
  if (!address.path().empty()) ::chmod(address.path().c_str(), 0777);
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size);
  return ListeningSockets::Entry{std::move(socket), Address(&bound, size)};
}

}  // namespace

ListeningSockets::ListeningSockets(const protocol::Host& host, std::string_view option) {
  int failure = 0;
  for (const Address& address : Address::resolve(host)) {
    if (host.port == 0 && !entries_.empty()) break;
    const auto is_bound = [&address](const Entry& entry) { return entry.address.describe() == address.describe(); };
    if (std::ranges::any_of(entries_, is_bound)) continue;
    if (auto entry = listen_on(address)) {
      entries_.push_back(std::move(*entry));
      continue;
    }
    failure = errno;
    // "localhost" names ::1 even where IPv6 is off.
    if (failure != EADDRNOTAVAIL && failure != EAFNOSUPPORT) {
      entries_.clear();
      break;
    }
  }
  if (!entries_.empty()) return;
  throw Error(fmt::format("cannot listen on {}: {}", host.describe(), errno_text(failure)),
              failure == EADDRINUSE
                  ? fmt::format("Another program is using that port. Stop it, or choose another with {}.", option)
                  : fmt::format("Give {} an address of this machine, or a folder, that you may use.", option));
}

ListeningSockets::~ListeningSockets() {
  if (const std::string path = address().path(); !path.empty()) ::unlink(path.c_str());
}

Listener::Listener(Loop& loop, const ListeningSockets& sockets, OnAccept on_accept)
    : on_accept_(std::move(on_accept)), retry_(loop, [this] { set_paused(paused_); }) {
  for (const ListeningSockets::Entry& entry : sockets.entries()) {
    const int socket = entry.socket.get();
    watches_.emplace_back(loop, socket, [this, socket](Watch::Event) { accept(socket); });
  }
  set_paused(false);
}

void Listener::set_paused(bool paused) {
  paused_ = paused;
  if (paused) return;
  for (Watch& watch : watches_) watch.want(Watch::Event::readable);
}

void Listener::accept(int listening) {
  for (int i = 0; i < accepts_per_turn && !paused_; ++i) {
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    Descriptor socket(::accept4(listening, reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket) {
      on_accept_(std::move(socket), Address(&peer, size));
    } else if (errno == EAGAIN) {
      break;
    } else if (errno != ECONNABORTED && errno != EINTR) {
      // Out of descriptors or memory: the connection stays in the backlog, so waiting for it would spin.
      return retry_.set(100ms);
    }
  }
  set_paused(paused_);
}

}  // namespace pgdyno::net
