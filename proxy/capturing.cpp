#include "proxy/capturing.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace pgdyno::proxy {
namespace {

using capture::EndReason;
using metrics::ExtraFamily;

metrics::Warning early_end(const std::string& path, const capture::Writer::Status& status, EndReason reason) {
  const char* remedy = reason == EndReason::overflow      ? "Use a faster disk, or a larger --capture-buffer."
                       : reason == EndReason::write_error ? "Free some space, or choose another place."
                                                          : "";
  return {"capture_ended",
          fmt::format("the capture to \"{}\" ended because {}{}{}; traffic goes on", path, describe(reason),
                      status.error.empty() ? "" : ": ", status.error),
          remedy};
}

}  // namespace

Capturing::Capturing(const capture::WriterOptions& options, metrics::Registry& registry, Log& log)
    : path_(printable(options.path)),
      log_(log),
      writer_(options, registry.shards().size()),
      registration_(registry.extra_families(), [this] { return families(); }) {
  log_.info(fmt::format("capturing to \"{}\", which will hold the traffic's real data", path_));
}

void Capturing::report() {
  const capture::Writer::Status status = writer_.status();
  if (!status.ended || *status.ended == EndReason::shutdown || std::exchange(reported_, status.ended) == status.ended)
    return;
  const metrics::Warning warning = early_end(path_, status, *status.ended);
  log_.warning(warning.message, warning.remedy);
}

void Capturing::finish(metrics::Result& result) {
  writer_.finish();
  report();
  const capture::Writer::Status status = writer_.status();
  if (reported_) result.warnings.push_back(early_end(path_, status, *reported_));
  result.settings["run/capture"] = path_;
  log_.info(fmt::format("the capture \"{}\" is closed, with {} bytes", path_, status.file_bytes));
}

std::vector<ExtraFamily> Capturing::families() const {
  const capture::Writer::Status status = writer_.status();
  ExtraFamily ended = ExtraFamily::gauge("pgdyno_capture_ended", "1 for the reason why the capture has ended.");
  for (std::size_t i = 0; i < capture::end_reason_labels.size(); ++i) {
    ended.add(status.ended == static_cast<EndReason>(i), {{"reason", std::string(capture::end_reason_labels[i])}});
  }
  return {ExtraFamily::gauge("pgdyno_capture_active", "1 while traffic is being captured.").add(!status.ended), ended,
          ExtraFamily::gauge("pgdyno_capture_file_bytes", "Size of the capture file.").add(status.file_bytes),
          ExtraFamily::gauge("pgdyno_capture_buffered_bytes", "Traffic that waits to be written.")
              .add(status.buffered_bytes),
          ExtraFamily::counter("pgdyno_capture_connections_total", "Connections that were captured.")
              .add(status.connections)};
}

}  // namespace pgdyno::proxy
