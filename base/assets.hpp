// The pages' HTML, CSS and JavaScript, compiled in so that nothing is fetched or installed.
#pragma once

#include <string_view>

namespace pgdyno {

// A file of an assets/ folder by its path, such as "metrics/assets/live.js", or "chart.js". Throws for any other name.
std::string_view asset(std::string_view name);

}  // namespace pgdyno
