// What the commands embed, classify, rerank and tag work on: texts, or the paths of pictures.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/job.hpp>

#include "command.hpp"
#include "line_reader.hpp"

namespace tenslet::cli {

struct JobOptions {
  std::vector<std::string> arguments;
  std::string file;
  std::optional<std::string> field;
  bool jsonl = false;

  /// The arguments, which `placeholder` and `help` describe, --file, --field, --jsonl and `others`.
  std::vector<Option> options(const std::string& placeholder, const std::string& help,
                              const std::vector<Option>& others);
  /// Throws UsageError. `noun` is what the arguments are.
  void check(std::string_view command, std::string_view noun, const SharedOptions& shared) const;
};

/// One text or picture, on its way from the input to the output.
struct Item {
  /// A text, or a picture's path.
  std::string text;
  /// Its line, or its place among the arguments, counting from one.
  std::int64_t number = 0;
  /// Why it has no result. Empty if it has one.
  std::string error{};
  bool truncated = false;

  // Its result, in whichever forms the command needs.
  std::string printed{};
  std::span<float> values{};
};

enum class ItemKind : std::uint8_t { text, picture };

/// The arguments, or the lines of the file that are not blank. Among pictures, a folder stands for
/// those below it, in the order of their names.
class JobInput {
 public:
  /// Opens the file, so that its absence shows before a model is downloaded.
  explicit JobInput(const JobOptions& options);

  /// Call it before reading. Throws UsageError if an argument is a text and is not UTF-8.
  void set_kind(ItemKind kind);
  ItemKind kind() const { return kind_; }
  bool is_from_file() const { return lines_.has_value(); }

  bool is_ready() { return !pending_.empty() || !lines_ || lines_->is_ready(); }
  /// Waits for one line at most, so there may be no items. Nothing at the end.
  std::optional<std::vector<Item>> read(const models::ChunkLimits& limits);
  /// Takes the text out of a line of JSON, and checks it. Throws ArgumentError. Any thread may
  /// call.
  void parse(Item& item) const;

  /// "text" or "picture".
  std::string_view noun() const { return kind_ == ItemKind::text ? "text" : "picture"; }
  /// An item's error, after its place: "notes.txt: line 3: ...".
  std::string describe_error(const Item& item) const;
  std::optional<double> share_read() const;

 private:
  struct Entry {
    std::filesystem::path path;
    bool is_folder = false;
  };

  /// Each adds at most one item. False at the end.
  bool read_line(std::vector<Item>& items);
  bool read_argument(std::vector<Item>& items);
  void read_pending(std::vector<Item>& items);

  const JobOptions& options_;
  ItemKind kind_ = ItemKind::text;
  std::optional<LineReader> lines_;
  /// The key of the text, if the lines are JSON.
  std::optional<std::string> field_;
  std::size_t arguments_read_ = 0;
  /// What is left of the last argument's folder, the next one last.
  std::vector<Entry> pending_;
  bool has_found_any_ = false;
};

}  // namespace tenslet::cli
