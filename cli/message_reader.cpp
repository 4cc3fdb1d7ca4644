#include "message_reader.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <utility>

#include <tenslet/error.hpp>

#include "ctrl_c.hpp"
#include "files.hpp"
#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

constexpr std::int64_t max_message_bytes = 16'000'000;
/// Linux drops whatever is typed on one line of a terminal after this.
constexpr std::size_t max_terminal_line_bytes = 4095;
/// Nobody types a line this soon after the last.
constexpr int paste_milliseconds = 20;

pollfd when_readable(int descriptor) { return {.fd = descriptor, .events = POLLIN, .revents = 0}; }

}  // namespace

MessageReader::MessageReader() : is_terminal_(::isatty(STDIN_FILENO) != 0) {}

std::optional<MessageReader::Message> MessageReader::read() {
  // Lines that were typed during an answer wait together, but were not pasted.
  const bool may_be_pasted = is_terminal_ && !has_input(0);
  Message message;
  std::string& text = message.text;
  forget_ctrl_c();
  prompt("> ");
  while (true) {
    const std::size_t start = text.size();
    const Wait wait = append_line(text);
    if (wait == Wait::interrupted) {
      message = {};
      prompt("\nCtrl-D ends the conversation.\n> ");
      continue;
    }
    if (is_terminal_ && text.size() - start >= max_terminal_line_bytes) {
      message.fault = fmt::format("a terminal cuts a line at {} bytes: break it, or use a pipe",
                                  max_terminal_line_bytes);
    }
    if (wait == Wait::end) {
      prompt("\n");
    } else if (may_be_pasted && has_input(paste_milliseconds)) {
      text.push_back('\n');
      continue;
    } else if (text.ends_with('\\')) {
      text.back() = '\n';
      prompt(". ");
      continue;
    }

    text.erase(text.find_last_not_of('\n') + 1);
    if (!message.fault) message.fault = text_fault(text);
    if (message.fault || text.find_first_not_of(" \t\n") != std::string::npos) return message;
    if (wait == Wait::end) return std::nullopt;
    text.clear();
    prompt("> ");
  }
}

MessageReader::Wait MessageReader::append_line(std::string& text) {
  const std::size_t start = text.size();
  bool is_whole = false;
  while (!is_whole && !(has_ended_ && buffer_.empty())) {
    if (buffer_.empty()) {
      if (!fill() && is_terminal_) return Wait::interrupted;
      continue;
    }
    if (std::exchange(after_return_, false) && buffer_.front() == '\n') buffer_.erase(0, 1);
    const std::size_t end = std::min(buffer_.find_first_of("\r\n"), buffer_.size());
    is_whole = end < buffer_.size();
    after_return_ = is_whole && buffer_[end] == '\r';
    text.append(buffer_, 0, end);
    buffer_.erase(0, end + 1);
    if (std::ssize(text) > max_message_bytes) {
      throw FileError(fmt::format("standard input: a message is past the limit of {}",
                                  format_bytes(max_message_bytes)));
    }
  }
  if (std::exchange(is_first_line_, false) && text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return is_whole || text.size() > start ? Wait::line : Wait::end;
}

bool MessageReader::fill() {
  std::array events{when_readable(STDIN_FILENO), when_readable(ctrl_c_descriptor())};
  while (::poll(events.data(), events.size(), -1) < 0) {
    if (errno != EINTR) fail_to("read", "standard input");
  }
  if (is_ctrl_c_pressed()) {
    forget_ctrl_c();
    return false;
  }
  std::array<char, 1 << 14> block{};
  const ssize_t count = ::read(STDIN_FILENO, block.data(), block.size());
  if (count < 0) fail_to("read", "standard input");
  has_ended_ = count == 0;
  buffer_.append(block.data(), count);
  return true;
}

bool MessageReader::has_input(int milliseconds) const {
  pollfd input = when_readable(STDIN_FILENO);
  return !buffer_.empty() || (!has_ended_ && ::poll(&input, 1, milliseconds) > 0);
}

void MessageReader::prompt(const char* text) const {
  if (is_terminal_) std::fputs(text, stderr);
}

}  // namespace tenslet::cli
