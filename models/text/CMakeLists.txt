pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.39)
target_link_libraries(tenslet_models PRIVATE PkgConfig::pcre2)

target_sources(tenslet_models PRIVATE
  added_tokens.cpp
  bpe.cpp
  charsmap.cpp
  chat_template.cpp
  decoders.cpp
  jinja/budget.cpp
  jinja/builtins.cpp
  jinja/expression_parser.cpp
  jinja/filters.cpp
  jinja/format.cpp
  jinja/interpreter.cpp
  jinja/lexer.cpp
  jinja/parser.cpp
  jinja/string.cpp
  jinja/string_methods.cpp
  jinja/value.cpp
  normalizers.cpp
  pattern.cpp
  pipeline.cpp
  post_processor.cpp
  pre_tokenizers.cpp
  stages.cpp
  tokenizer.cpp
  tokenizer_config.cpp
  tokenizer_files.cpp
  unicode.cpp
  unicode_forms.cpp
  unigram.cpp
  utf8.cpp
  vocabulary.cpp
  wordpiece.cpp)
