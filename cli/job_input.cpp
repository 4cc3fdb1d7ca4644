#include "job_input.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <functional>

#include <tenslet/error.hpp>

#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::int64_t max_line_bytes = 64'000'000;
/// How long a chunk waits in all for more lines from a pipe.
constexpr std::chrono::milliseconds patience{2};

/// The last four cannot be decoded. They are listed so that a folder's photographs in those formats
/// are reported, and not left out in silence.
constexpr std::array<std::string_view, 19> picture_extensions{
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif",  ".bmp",  ".tif", ".tiff",
    ".pbm", ".pgm",  ".ppm", ".pnm",  ".pam", ".heic", ".heif", ".avif", ".jxl"};

/// Finds one string in a line of JSON: the line itself, or a member of its object. It builds no
/// tree, so neither the size nor the depth of the other members costs memory.
class FieldReader final : public nlohmann::json_sax<Json> {
 public:
  explicit FieldReader(const std::string& field) : field_(field) {}

  std::string read(const std::string& line) && {
    Json::sax_parse(line, this);
    if (!text_) {
      throw ArgumentError(fmt::format(
          "it has no string under the key \"{}\". Name the right key with --field", field_));
    }
    return std::move(*text_);
  }

  bool key(std::string& name) override {
    is_wanted_ = name == field_;
    return true;
  }
  bool string(std::string& value) override {
    if (depth_ == 0 || (depth_ == 1 && is_wanted_)) text_ = std::move(value);
    return true;
  }
  bool start_object(std::size_t) override { return nest(1); }
  bool end_object() override { return nest(-1); }
  bool start_array(std::size_t) override { return nest(1); }
  bool end_array() override { return nest(-1); }
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(std::int64_t) override { return true; }
  bool number_unsigned(std::uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool parse_error(std::size_t byte, const std::string&, const Json::exception&) override {
    throw ArgumentError(fmt::format("it is not one JSON value: the fault is at byte {}", byte));
  }

 private:
  bool nest(int change) {
    depth_ += change;
    is_wanted_ = false;
    return true;
  }

  const std::string& field_;
  std::optional<std::string> text_;
  std::int64_t depth_ = 0;
  bool is_wanted_ = false;
};

}  // namespace

std::vector<Option> JobOptions::options(const std::string& placeholder, const std::string& help,
                                        const std::vector<Option>& others) {
  std::vector<Option> all{
      {"inputs", placeholder, help, &arguments},
      {"-f,--file", "FILE", "A UTF-8 file with one on each line, or - for standard input", &file},
      {"--field", "KEY", "Read the file as JSON Lines, with this key (for *.jsonl, default: text)",
       &field},
      {"--jsonl", "", "Print a line of JSON for each input, as soon as it is done", &jsonl}};
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

void JobOptions::check(std::string_view command, std::string_view noun,
                       const SharedOptions& shared) const {
  if (arguments.empty() == file.empty()) {
    throw UsageError(fmt::format("{} takes either {} or --file", command, noun));
  }
  if (field && file.empty()) throw UsageError("--field needs --file");
  if (jsonl && shared.json) throw UsageError("choose either --json or --jsonl");
}

JobInput::JobInput(const JobOptions& options) : options_(options), field_(options.field) {
  if (options.file.empty()) return;
  lines_.emplace(options.file, max_line_bytes);
  const std::string extension = lowercase_extension(options.file);
  if (!field_ && (extension == ".jsonl" || extension == ".ndjson")) field_ = "text";
}

void JobInput::set_kind(ItemKind kind) {
  kind_ = kind;
  if (kind == ItemKind::text) check_texts(options_.arguments);
}

bool JobInput::read_line(std::vector<Item>& items) {
  const std::optional<Line> line = lines_->read();
  if (!line) return false;
  if (std::ssize(line->text) > max_line_bytes) {
    items.push_back({.number = line->number,
                     .error = "it is past the limit of " + format_bytes(max_line_bytes)});
  } else if (!line->is_blank) {
    items.push_back({std::string(line->text), line->number});
  }
  return true;
}

bool JobInput::read_argument(std::vector<Item>& items) {
  if (!pending_.empty()) {
    read_pending(items);
    return true;
  }
  if (arguments_read_ == options_.arguments.size()) return false;
  const std::string& argument = options_.arguments[arguments_read_++];
  std::error_code ignored;
  if (kind_ == ItemKind::picture && fs::is_directory(argument, ignored)) {
    pending_.push_back({argument, true});
    has_found_any_ = false;
  } else {
    items.push_back({argument, static_cast<std::int64_t>(arguments_read_)});
  }
  return true;
}

void JobInput::read_pending(std::vector<Item>& items) {
  const auto add = [&](std::string path, std::string error) {
    items.push_back(
        {std::move(path), static_cast<std::int64_t>(arguments_read_), std::move(error)});
    has_found_any_ = true;
  };
  const Entry next = std::move(pending_.back());
  pending_.pop_back();
  if (!next.is_folder) return add(next.path, "");

  const auto first = std::ssize(pending_);
  std::error_code error;
  for (fs::directory_iterator at(next.path, error), end; at != end; at.increment(error)) {
    // Hidden files include those in which macOS keeps its notes on a picture, under the same name.
    if (at->path().filename().native().starts_with('.')) continue;
    // Opening a named pipe would wait for a writer.
    std::error_code ignored;
    if (at->is_other(ignored)) continue;
    // A link to a folder could lead in a circle.
    const bool is_folder = !at->is_symlink(ignored) && at->is_directory(ignored);
    if (is_folder || std::ranges::count(picture_extensions, lowercase_extension(at->path())) > 0) {
      pending_.push_back({at->path(), is_folder});
    }
  }
  std::ranges::sort(pending_.begin() + first, pending_.end(), std::greater(),
                    [](const Entry& entry) -> const std::string& { return entry.path.native(); });
  if (error) add(next.path, "cannot read it: " + error.message());
  if (pending_.empty() && !has_found_any_) {
    add(options_.arguments[arguments_read_ - 1], "it holds no pictures");
  }
}

std::optional<std::vector<Item>> JobInput::read(const models::ChunkLimits& limits) {
  std::vector<Item> items;
  const auto read_one = [&] { return lines_ ? read_line(items) : read_argument(items); };
  if (!read_one()) return std::nullopt;
  const auto deadline = LineReader::Clock::now() + patience;
  std::size_t bytes = 0;
  std::size_t counted = 0;
  do {
    if (counted < items.size()) bytes += items[counted++].text.size();
  } while (items.size() < limits.items && bytes < limits.bytes &&
           (!lines_ || lines_->is_ready(deadline)) && read_one());
  return items;
}

void JobInput::parse(Item& item) const {
  if (!item.error.empty()) throw ArgumentError(item.error);
  if (!lines_) return;
  // A path need not be UTF-8, but one with a zero would be taken for a shorter.
  if (field_ || kind_ == ItemKind::text) {
    if (const auto fault = text_fault(item.text)) {
      throw ArgumentError(*fault + ". Save it as UTF-8");
    }
  }
  if (field_) {
    item.text = FieldReader(*field_).read(item.text);
  } else if (kind_ == ItemKind::picture) {
    item.text.erase(item.text.find_last_not_of(" \t") + 1);
  }
  if (kind_ == ItemKind::picture && item.text.find('\0') != std::string::npos) {
    throw ArgumentError("a path cannot hold a zero byte");
  }
}

std::string JobInput::describe_error(const Item& item) const {
  if (lines_) return fmt::format("{}: line {}: {}", lines_->name(), item.number, item.error);
  if (kind_ == ItemKind::text) return fmt::format("text {}: {}", item.number, item.error);
  return item.error.starts_with(item.text + ": ") ? item.error : item.text + ": " + item.error;
}

std::optional<double> JobInput::share_read() const {
  if (lines_) return lines_->share_read();
  if (has_found_any_) return std::nullopt;
  return static_cast<double>(arguments_read_) / static_cast<double>(options_.arguments.size());
}

}  // namespace tenslet::cli
