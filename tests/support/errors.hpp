// Looks at what a call throws.
#pragma once

#include <string>

#include "base/error.hpp"

namespace pgdyno::test {

// The message and the hint of the Error that `call` throws, or "no error".
template <class Call>
std::string error_of(Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what() + (" / " + error.hint());
  }
  return "no error";
}

}  // namespace pgdyno::test
