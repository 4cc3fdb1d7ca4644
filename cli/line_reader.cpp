#include "line_reader.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include <tenslet/error.hpp>

#include "ctrl_c.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

constexpr std::size_t block_bytes = 1 << 16;
/// A pipe's usual 64 kB hold less than a chunk of texts.
constexpr int pipe_bytes = 1 << 20;

bool is_blank(std::string_view text) {
  constexpr utf8proc_int32_t byte_order_mark = 0xFEFF;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t used = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    if (used < 0) return false;
    if (code != '\t' && code != '\v' && code != '\f' && code != byte_order_mark &&
        utf8proc_category(code) != UTF8PROC_CATEGORY_ZS) {
      return false;
    }
    text.remove_prefix(used);
  }
  return true;
}

}  // namespace

LineReader::LineReader(const std::string& path, std::size_t max_bytes)
    : name_(path == "-" ? "standard input" : path),
      file_(path == "-" ? File(stdin) : open_to_read(path)),
      max_bytes_(max_bytes) {
  struct stat status {};
  if (::fstat(fileno(file_.get()), &status) != 0) fail_to("read", name_);
  if (S_ISDIR(status.st_mode)) fail_to("read", name_, make_error_code(std::errc::is_a_directory));
  if (S_ISREG(status.st_mode)) size_ = status.st_size;
  if (S_ISFIFO(status.st_mode)) ::fcntl(fileno(file_.get()), F_SETPIPE_SZ, pipe_bytes);
}

bool LineReader::fill(int milliseconds) {
  const int descriptor = fileno(file_.get());
  std::array events{pollfd{.fd = descriptor, .events = POLLIN},
                    pollfd{.fd = ctrl_c_descriptor(), .events = POLLIN}};
  while (::poll(events.data(), events.size(), milliseconds) < 0) {
    if (errno != EINTR) fail_to("read", name_);
  }
  if (events[1].revents != 0) throw Interrupted();
  if (events[0].revents == 0) return false;

  buffer_.erase(0, start_);
  scanned_ -= std::exchange(start_, 0);
  const std::size_t held = buffer_.size();
  buffer_.resize(held + block_bytes);
  const ssize_t count = ::read(descriptor, &buffer_[held], block_bytes);
  if (count < 0) fail_to("read", name_);
  buffer_.resize(held + count);
  has_ended_ = count == 0;
  bytes_read_ += count;
  return true;
}

bool LineReader::has_line() {
  while (true) {
    if (start_ < buffer_.size() && std::exchange(is_after_return_, false) &&
        buffer_[start_] == '\n') {
      scanned_ = ++start_;
    }
    const std::string_view rest = std::string_view(buffer_).substr(scanned_);
    const auto ends_line = [](char byte) { return byte == '\n' || byte == '\r'; };
    scanned_ += std::find_if(rest.begin(), rest.end(), ends_line) - rest.begin();
    const bool is_whole = scanned_ < buffer_.size();
    if (!is_skipping_) return is_whole || has_ended_ || scanned_ - start_ > max_bytes_;
    if (!is_whole) {
      start_ = scanned_;
      return has_ended_;
    }
    is_after_return_ = buffer_[scanned_] == '\r';
    start_ = ++scanned_;
    is_skipping_ = false;
  }
}

bool LineReader::is_ready(Clock::time_point deadline) {
  while (!has_line()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (!fill(static_cast<int>(std::max<std::int64_t>(left.count(), 0)))) return false;
  }
  return true;
}

std::optional<Line> LineReader::read() {
  // A binary file may have no end of a line, and is not read on in search of one.
  const auto starts_as_binary = [&] {
    return !has_text_ && std::string_view(buffer_).substr(start_, block_bytes).find('\0') !=
                             std::string_view::npos;
  };
  while (!has_line() && !starts_as_binary()) fill(-1);
  if (start_ == buffer_.size()) {
    if (!has_text_) throw FileError(name_ + ": holds no text");
    return std::nullopt;
  }
  std::string_view text = std::string_view(buffer_).substr(start_, scanned_ - start_);
  // Its end is dropped as the rest of a line is, whether or not that has come yet.
  is_skipping_ = true;
  if (++lines_ == 1) {
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
      fail_at(1, "it starts with the mark of UTF-16");
    }
    if (text.starts_with("\xEF\xBB\xBF") && text.size() <= max_bytes_) text.remove_prefix(3);
  }
  if (const std::size_t zero = has_text_ ? text.npos : text.find('\0'); zero != text.npos) {
    fail_at(lines_, text_fault(text.substr(0, zero + 1)).value());
  }
  const Line line{text, lines_, is_blank(text)};
  has_text_ |= !line.is_blank;
  return line;
}

void LineReader::fail_at(std::int64_t line, std::string_view fault) const {
  throw FileError(fmt::format("{}: line {}: {}. Save it as UTF-8", name_, line, fault));
}

std::optional<double> LineReader::share_read() const {
  if (size_ == 0) return std::nullopt;
  const auto unread = static_cast<std::int64_t>(buffer_.size() - scanned_);
  return std::min(static_cast<double>(bytes_read_ - unread) / static_cast<double>(size_), 1.0);
}

}  // namespace tenslet::cli
