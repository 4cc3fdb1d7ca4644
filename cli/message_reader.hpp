// The user's side of a conversation, from a terminal or a pipe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tenslet::cli {

/// Reads messages from standard input. A message is a line, which a backslash at its end continues.
/// Lines that are pasted into a terminal together are one message.
class MessageReader {
 public:
  struct Message {
    std::string text;
    /// Why it cannot be used, if it cannot.
    std::optional<std::string> fault{};
  };

  MessageReader();

  bool is_terminal() const { return is_terminal_; }

  /// The next message that is not blank, or nothing at the end of the input. A terminal is shown a
  /// prompt, at which Ctrl-C drops what has been typed. Throws FileError if the input cannot be
  /// read, or if a message is longer than any model's context.
  std::optional<Message> read();

 private:
  enum class Wait : std::uint8_t { line, end, interrupted };

  /// Waits for a line, and appends it to `text` without its end.
  Wait append_line(std::string& text);
  /// Adds what standard input has to `buffer_`. Returns false if Ctrl-C came first.
  bool fill();
  /// Whether more can be read within that time.
  bool has_input(int milliseconds) const;
  void prompt(const char* text) const;

  bool is_terminal_;
  bool is_first_line_ = true;
  /// Whether the last line ended with "\r", which a "\n" may follow.
  bool after_return_ = false;
  bool has_ended_ = false;
  std::string buffer_;
};

}  // namespace tenslet::cli
