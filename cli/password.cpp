#include "cli/password.hpp"

#include <fcntl.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/file.hpp"

namespace pgdyno::cli {

std::optional<std::string> ask_password(std::string_view prompt) {
  const Descriptor terminal(::open("/dev/tty", O_RDWR | O_CLOEXEC | O_NOCTTY));
  termios before{};
  if (!terminal || ::tcgetattr(terminal.get(), &before) != 0) return std::nullopt;
  termios hidden = before;
  hidden.c_lflag &= ~static_cast<tcflag_t>(ECHO);
  ::tcsetattr(terminal.get(), TCSAFLUSH, &hidden);
  write_all(terminal.get(), prompt, "the terminal");

  std::string password;
  // Unlike read, poll is never restarted after a signal.
  pollfd readable{terminal.get(), POLLIN, 0};
  const bool interrupted = ::poll(&readable, 1, -1) < 0;
  for (char c = 0; !interrupted && ::read(terminal.get(), &c, 1) == 1 && c != '\n';) password += c;
  ::tcsetattr(terminal.get(), TCSAFLUSH, &before);
  write_all(terminal.get(), "\n", "the terminal");
  if (interrupted) throw Interrupted();
  return password;
}

}  // namespace pgdyno::cli
