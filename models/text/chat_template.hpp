// A checkpoint's chat templates, and what transformers gives them to work on.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/tokenizer.hpp>

namespace tenslet::models {

class TokenizerConfig;

struct RenderedChat {
  std::string text;
  /// For each byte, whether it came from the messages, tools or variables, and not the template.
  std::vector<bool> is_input;
};

/// A template is parsed only when it is used, so one that cannot be costs nobody the tokenizer.
class ChatTemplates {
 public:
  ChatTemplates() = default;
  ChatTemplates(const Checkpoint& checkpoint, const TokenizerConfig& config);

  bool has_default() const { return sources_.contains("default"); }
  const std::map<std::string, std::string>& sources() const { return sources_; }

  RenderedChat render(std::span<const ChatMessage> messages, std::string_view tools,
                      bool add_generation_prompt, std::string_view variables) const;

 private:
  std::string model_name_;
  /// "default", and perhaps "tool_use".
  std::map<std::string, std::string> sources_;
  /// By role, such as "bos_token".
  std::map<std::string, std::string> special_tokens_;
};

}  // namespace tenslet::models
