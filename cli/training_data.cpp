#include "training_data.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <memory>

#include <tenslet/error.hpp>

#include "job_input.hpp"
#include "media_library.hpp"
#include "row_reader.hpp"
#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;
using Row = RowReader::Row;

constexpr std::array<std::string_view, 6> roles{"system",    "developer", "user",
                                                "assistant", "tool",      "ipython"};

/// `take` throws ArgumentError for a bad row.
template <class Take>
void for_each_row(const DataSource& source, const Take& take) {
  RowReader reader(source.path, source.format() == DataFormat::csv);
  bool has_any = false;
  while (const std::optional<Row> row = reader.read()) {
    has_any = true;
    try {
      take(*row);
    } catch (const ArgumentError& error) {
      reader.reject(error.what());
    }
  }
  if (!has_any) throw FileError(source.path + ": has a header, but no rows");
}

/// Null if it is absent. Its name may be in another letter case.
const Row& member(const Row& row, const std::string& key) {
  static const Row absent;
  if (row.contains(key)) return row[key];
  for (auto entry = row.begin(); entry != row.end(); ++entry) {
    if (lowercase(entry.key()) == lowercase(key)) return *entry;
  }
  return absent;
}

std::string keys_of(const Row& row) {
  std::string keys;
  for (const auto& entry : row.items()) {
    keys += fmt::format("{}\"{}\"{}", keys.empty() ? "" : ", ", entry.key(),
                        entry.value().is_null() ? " as null" : "");
  }
  return keys.empty() ? "nothing" : printable(keys, 200);
}

const std::string& text_in(const Row& row, const std::string& key) {
  const Row& value = member(row, key);
  if (!value.is_string() || trimmed(value.get_ref<const std::string&>()).empty()) {
    throw ArgumentError(fmt::format("\"{}\" should be a text that is not empty", key));
  }
  return value.get_ref<const std::string&>();
}

void add_messages(const Row& row, const std::string& key, std::vector<models::ChatMessage>& chat) {
  const Row& list = member(row, key);
  if (!list.is_array())
    throw ArgumentError(fmt::format("\"{}\" should be a list of messages", key));
  for (Row message : list) {
    const std::size_t number = chat.size() + 1;
    const bool has_role = message.contains("role") && message["role"].is_string();
    const std::string role = has_role ? lowercase(trimmed(message["role"].get<std::string>())) : "";
    if (std::ranges::count(roles, role) == 0) {
      throw ArgumentError(fmt::format("message {} needs a \"role\" that is one of: {}", number,
                                      fmt::join(roles, ", ")));
    }
    const Row& content = message.contains("content") ? message["content"] : Row();
    const bool has_text = content.is_string() &&
                          (role != "assistant" || !content.get_ref<const std::string&>().empty());
    if (!has_text && !content.is_array() && !member(message, "tool_calls").is_array()) {
      throw ArgumentError(
          fmt::format("message {} needs a \"content\" that is a text, and is not empty", number));
    }
    message["role"] = role;
    if (key == "prompt") message["weight"] = 0;
    chat.push_back({.role = role, .fields = message.dump()});
  }
}

void add_chat(const Row& row, std::initializer_list<const char*> keys, models::Examples& examples) {
  std::vector<models::ChatMessage> chat;
  for (const char* key : keys) add_messages(row, key, chat);
  const Row& tools = member(row, "tools");
  examples.add_chat(chat, tools.is_null()     ? ""
                          : tools.is_string() ? tools.get<std::string>()
                                              : tools.dump());
}

/// `form` is one of utf8proc's. A text that is not UTF-8 stays as it is.
std::string normalized(const std::string& text, decltype(utf8proc_NFC) form) {
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> bytes(
      form(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
  return bytes ? reinterpret_cast<const char*>(bytes.get()) : text;
}

/// Without its letter case, the width of its letters, and any full stop at its end.
std::string folded(const std::string& label) {
  const std::string text = trimmed(normalized(label, utf8proc_NFKC_Casefold));
  return text.substr(0, text.find_last_not_of('.') + 1);
}

/// Labels that differ only so are more likely a slip than two classes.
class LabelSpellings {
 public:
  /// Returns the label with its accents composed, as all but macOS write them.
  const std::string& check(const std::string& given) {
    const std::string label = normalized(given, utf8proc_NFC);
    const std::string& first = by_folded_.emplace(folded(label), label).first->second;
    if (first == label) return first;
    throw ArgumentError(fmt::format("the label \"{}\" is \"{}\" elsewhere. Spell it one way",
                                    excerpt(label), excerpt(first)));
  }

 private:
  std::map<std::string, std::string> by_folded_;
};

}  // namespace

DataFormat DataSource::format() const {
  if (path != "-") open_to_read(path);
  std::error_code ignored;
  if (format_name.empty() && fs::is_directory(path, ignored)) return DataFormat::folders;
  const std::string kind = format_name.empty() ? lowercase_extension(path) : "." + format_name;
  if (kind == ".jsonl" || kind == ".ndjson" || kind == ".json") return DataFormat::jsonl;
  if (kind == ".csv" || kind == ".tsv") return DataFormat::csv;
  if (format_name.empty() || format_name == "text") return DataFormat::text;
  throw UsageError(fmt::format("--format takes text, jsonl or csv, but got '{}'", format_name));
}

models::TokenStream DataSource::read_stream(const models::Tokenizer& tokenizer) const {
  TrimmedText text(path);
  return {tokenizer, [&] { return text.read(); }};
}

void DataSource::read_examples(models::Examples& examples) const {
  for_each_row(*this, [&](const Row& row) {
    const auto has = [&](const std::string& key) { return !member(row, key).is_null(); };
    if (has("messages")) {
      add_chat(row, {"messages"}, examples);
    } else if (member(row, "prompt").is_array()) {
      add_chat(row, {"prompt", "completion"}, examples);
    } else if (member(row, "prompt").is_string()) {
      examples.add_completion(member(row, "prompt").get<std::string>(), text_in(row, "completion"));
    } else if (has(text_field) && has(label_field)) {
      throw ArgumentError(
          "it has a label, but this model generates text. A classifier starts from an encoder, "
          "such "
          "as distilbert/distilbert-base-uncased");
    } else if (has(text_field)) {
      examples.add_completion("", text_in(row, text_field));
    } else {
      throw ArgumentError(fmt::format(
          R"(expected "messages", or "prompt" and "completion", or "{}", but it has {})",
          text_field, keys_of(row)));
    }
  });
}

models::LabelledExamples DataSource::read_labelled_texts() const {
  models::LabelledExamples examples;
  LabelSpellings spellings;
  for_each_row(*this, [&](const Row& row) {
    const Row& label = member(row, label_field);
    if (label.is_null() || member(row, text_field).is_null()) {
      throw ArgumentError(fmt::format(
          R"(expected "{}" and "{}", but it has {}. --field and --label-field name others)",
          text_field, label_field, keys_of(row)));
    }
    if (!label.is_string() && !label.is_number_integer() && !label.is_boolean()) {
      throw ArgumentError("the label should be one text or whole number");
    }
    examples.add_text(
        text_in(row, text_field),
        spellings.check(label.is_string() ? trimmed(label.get<std::string>()) : label.dump()));
  });
  return examples;
}

models::LabelledExamples DataSource::read_labelled_pictures(
    const models::ImageProcessor& processor) const {
  JobOptions folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    // An archive from macOS unpacks to that folder too.
    if (!entry.is_directory() || name.starts_with('.') || name == "__MACOSX") continue;
    folders.arguments.push_back(entry.path());
  }
  if (folders.arguments.size() < 2) {
    throw FileError(path + ": should hold a folder of pictures for each of two labels or more");
  }
  std::ranges::sort(folders.arguments);

  JobInput input(folders);
  input.set_kind(ItemKind::picture);
  models::LabelledExamples examples;
  LabelSpellings spellings;
  while (const std::optional<std::vector<Item>> items =
             input.read({.items = 64, .bytes = 1 << 16})) {
    for (const Item& item : *items) {
      if (!item.error.empty()) throw FileError(fmt::format("{}: {}", item.text, item.error));
      const auto bitmap = media_library().read_picture_in_budget(item.text);
      const std::string label = fs::path(folders.arguments[item.number - 1]).filename();
      try {
        examples.add_picture({bitmap->rgb, bitmap->width, bitmap->height}, processor,
                             spellings.check(label));
      } catch (const ArgumentError& error) {
        throw FileError(fmt::format("{}: {}", item.text, error.what()));
      }
    }
  }
  return examples;
}

}  // namespace tenslet::cli
