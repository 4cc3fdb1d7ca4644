target_sources(tenslet_objects PRIVATE
  attention.cpp
  checks.cpp
  creation.cpp
  elementwise.cpp
  indexing.cpp
  layout.cpp
  map_builder.cpp
  matmul.cpp
  normalization.cpp
  random.cpp
  reduction.cpp)
