#include "base/text_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"

namespace pgdyno {
namespace {

using namespace std::string_view_literals;

void append_utf8(std::string& out, char32_t code) {
  const unsigned trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr std::array<unsigned, 4> lead{0, 0xc0, 0xe0, 0xf0};
  out += static_cast<char>(lead[trailing] | code >> (6 * trailing));
  for (unsigned i = trailing; i > 0; --i) out += static_cast<char>(0x80U | (code >> (6 * (i - 1)) & 0x3fU));
}

std::string from_utf16(std::string_view raw, bool big_endian, std::string_view name) {
  std::string text;
  const auto next_unit = [&]() -> char32_t {
    if (raw.size() < 2) {
      throw Error(describe_position(name, text, text.size()) + ": the UTF-16 text ends in the middle of a character",
                  "Save the file again, as UTF-8.");
    }
    const unsigned high = static_cast<unsigned char>(raw[big_endian ? 0 : 1]);
    const unsigned low = static_cast<unsigned char>(raw[big_endian ? 1 : 0]);
    raw.remove_prefix(2);
    return high << 8U | low;
  };
  while (!raw.empty()) {
    char32_t code = next_unit();
    if (code >= 0xd800 && code <= 0xdfff) {
      const char32_t low = code < 0xdc00 ? next_unit() : 0;
      if (low < 0xdc00 || low > 0xdfff) {
        throw Error(describe_position(name, text, text.size()) + ": the UTF-16 text has half a surrogate pair",
                    "Save the file again, as UTF-8.");
      }
      code = 0x10000 + ((code - 0xd800) << 10U) + (low - 0xdc00);
    }
    append_utf8(text, code);
  }
  return text;
}

// Mostly-ASCII UTF-16 has a NUL in every other byte, which no other text has.
bool looks_like_utf16(std::string_view raw, bool big_endian) {
  if (raw.size() < 4 || raw.size() % 2 != 0) return false;
  std::size_t ascii = 0;
  for (std::size_t i = 0; i < raw.size(); i += 2) {
    if (raw[i + (big_endian ? 0 : 1)] == 0 && raw[i + (big_endian ? 1 : 0)] != 0) ++ascii;
  }
  return ascii * 4 > raw.size();
}

std::string to_utf8(std::string_view raw, std::string_view name) {
  if (raw.starts_with("\xff\xfe\0\0"sv) || raw.starts_with("\0\0\xfe\xff"sv)) {
    throw Error(fmt::format("{}:1:1: the file is UTF-32", name), "Save it as UTF-8 or UTF-16.");
  }
  for (const bool big_endian : {false, true}) {
    if (raw.starts_with(big_endian ? "\xfe\xff" : "\xff\xfe") || looks_like_utf16(raw, big_endian)) {
      return from_utf16(raw, big_endian, name);
    }
  }
  return std::string(raw);
}

}  // namespace

std::string decode_text(std::string_view raw, std::string_view name) {
  const std::string utf8 = to_utf8(raw, name);
  std::string_view rest = utf8;
  while (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  if (rest.ends_with('\x1a')) rest.remove_suffix(1);  // The end-of-file mark of DOS tools.

  std::string text;
  text.reserve(rest.size());
  char previous = 0;
  for (const char c : rest) {
    if (c == '\0') {
      throw Error(describe_position(name, text, text.size()) + ": the file has a NUL byte",
                  "Remove the byte, or check that this is the text file you meant.");
    }
    if (c != '\n' || previous != '\r') text += c == '\r' ? '\n' : c;
    previous = c;
  }
  return text;
}

std::string read_text_file(const std::string& path, std::string_view kind) {
  const auto unreadable = [&] {
    return Error(fmt::format("cannot read {} \"{}\": {}", kind, printable(path), errno_text(errno)),
                 "Check the path and the file's permissions.");
  };
  const Descriptor file(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw unreadable();
  std::string raw;
  std::array<char, 65536> block{};
  for (ssize_t size = 0; (size = ::read(file.get(), block.data(), block.size())) != 0;) {
    if (size < 0) throw unreadable();
    raw.append(block.data(), static_cast<std::size_t>(size));
    if (raw.size() > max_text_file_size) {
      throw Error(
          fmt::format("{} \"{}\" is larger than the limit of {} MiB", kind, printable(path), max_text_file_size >> 20U),
          "Check that this is the file you meant.");
    }
  }
  return decode_text(raw, printable(path));
}

std::string describe_position(std::string_view name, std::string_view text, std::size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_character = [](char c) { return (static_cast<unsigned char>(c) & 0xc0U) != 0x80; };
  return fmt::format("{}:{}:{}", name, std::ranges::count(before, '\n') + 1,
                     std::ranges::count_if(line, starts_character) + 1);
}

}  // namespace pgdyno
