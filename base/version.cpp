#include "base/version.hpp"

namespace pgdyno {

std::string_view version() { return PGDYNO_VERSION; }

}  // namespace pgdyno
