target_sources(tenslet_models PRIVATE
  automaton.cpp
  characters.cpp
  compiler.cpp
  json_schema.cpp
  json_syntax.cpp
  matcher.cpp
  number_range.cpp
  regex.cpp
  rules.cpp
  string_formats.cpp
  token_index.cpp
  tool_calls.cpp)
