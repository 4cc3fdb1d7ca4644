// What `finetune --data` reads. A bad row or picture throws a FileError that names it.
#pragma once

#include <cstdint>
#include <string>

#include <tenslet/models/datasets.hpp>

namespace tenslet::cli {

enum class DataFormat : std::uint8_t { text, jsonl, csv, folders };

struct DataSource {
  std::string path;
  /// By default it follows from the path.
  std::string format_name;
  std::string text_field = "text";
  std::string label_field = "label";

  /// Throws UsageError for a bad `format_name`, and FileError if there is nothing at the path.
  DataFormat format() const;

  /// As `text_from_file` would give it.
  models::TokenStream read_stream(const models::Tokenizer& tokenizer) const;
  /// Rows of chats, of prompts and completions, or of texts.
  void read_examples(models::Examples& examples) const;
  models::LabelledExamples read_labelled_texts() const;
  models::LabelledExamples read_labelled_pictures(const models::ImageProcessor& processor) const;
};

}  // namespace tenslet::cli
