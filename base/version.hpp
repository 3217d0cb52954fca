// The program's version, from the build.
#pragma once

#include <string_view>

namespace pgdyno {

std::string_view version();

}  // namespace pgdyno
