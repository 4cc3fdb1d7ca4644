target_sources(tenslet_objects PRIVATE
  dump.cpp fuse.cpp fuse_rows.cpp graph.cpp in_place.cpp join_products.cpp memory.cpp
  merge.cpp plan.cpp plan_store.cpp prepare.cpp preparer.cpp prune.cpp recompute.cpp reindex.cpp
  rematerialize.cpp resident.cpp schedule.cpp siblings.cpp split_products.cpp trace.cpp)
