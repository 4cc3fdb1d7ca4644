#include "job.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <limits>

#include <tenslet/error.hpp>

#include "media_library.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

constexpr std::size_t max_listed = 10;
/// How long a job runs before it shows progress, and how often that is renewed.
constexpr std::chrono::milliseconds terminal_patience{1000};
constexpr std::chrono::milliseconds terminal_interval{100};
constexpr std::chrono::milliseconds log_interval{10'000};

}  // namespace

JobDriver::JobDriver(JobInput& input, std::vector<JobOutput*> outputs, std::size_t width)
    : input_(input),
      outputs_(std::move(outputs)),
      width_(width),
      shares_terminal_(::isatty(STDOUT_FILENO) != 0),
      next_progress_(start_ + (status_.is_terminal() ? terminal_patience : log_interval)) {}

std::optional<JobDriver::Items> JobDriver::read_items(const models::ChunkLimits& limits) {
  std::optional<std::vector<Item>> items = input_.read(limits);
  if (!items) return std::nullopt;
  Items read{.items = std::move(*items), .share_read = input_.share_read()};
  if (!spare_values_.empty()) {
    read.values = std::move(spare_values_.back());
    spare_values_.pop_back();
  }
  read.values.resize(read.items.size() * width_);
  for (std::size_t at = 0; at < read.items.size(); ++at) {
    read.items[at].values = std::span(read.values).subspan(at * width_, width_);
  }
  return read;
}

models::OwnedPicture JobDriver::decode(Item& item) const {
  const auto bitmap = media_library().read_picture_in_budget(item.text);
  return {{bitmap->rgb, bitmap->width, bitmap->height}, bitmap};
}

void JobDriver::write_items(Items done) {
  for (const Item& item : done.items) {
    if (!item.error.empty()) {
      std::ranges::fill(item.values, std::numeric_limits<float>::quiet_NaN());
      ++failures_;
      status_.erase();
      note(printable(input_.describe_error(item)));
    } else if (item.truncated && static_cast<std::size_t>(++truncations_) <= max_listed) {
      truncated_.push_back(item.number);
    }
  }
  if (shares_terminal_) status_.erase();
  for (JobOutput* output : outputs_) output->write(done.items, done.values);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw FileError("cannot write to standard output");
  }
  count_ += std::ssize(done.items);
  spare_values_.push_back(std::move(done.values));
  show_progress(done.share_read);
}

void JobDriver::show_progress(std::optional<double> share) {
  const Clock::time_point now = Clock::now();
  if (now < next_progress_) return;
  // A line that was erased for the results is drawn again at once.
  const auto redraw = shares_terminal_ ? std::chrono::milliseconds() : terminal_interval;
  next_progress_ = now + (status_.is_terminal() ? redraw : log_interval);
  const double seconds = std::chrono::duration<double>(now - start_).count();
  status_.show(fmt::format("{}{}, {:.0f} a second", count_of(count_, input_.noun()),
                           share ? fmt::format(" ({:.0f}%)", 100 * *share) : "",
                           static_cast<double>(count_) / seconds));
}

int JobDriver::finish(std::int64_t max_length) {
  status_.erase();
  for (JobOutput* output : outputs_) output->finish();
  std::fflush(stdout);
  if (truncations_ > 0) {
    note(fmt::format(
        "{} truncated to the model's limit of {} tokens: {}{} {}{}", count_of(truncations_, "text"),
        max_length, input_.is_from_file() ? "line" : "text", truncations_ > 1 ? "s" : "",
        fmt::join(truncated_, ", "), truncations_ > std::ssize(truncated_) ? ", ..." : ""));
  }
  if (failures_ > 0 && count_ > 1) {
    note(fmt::format("{} of {} failed", failures_, count_of(count_, input_.noun())));
  }
  return failures_ > 0 ? exit_failure : exit_success;
}

}  // namespace tenslet::cli
