target_sources(tenslet_objects PRIVATE
  dump.cpp fuse.cpp graph.cpp memory.cpp merge.cpp overwrite.cpp plan.cpp plan_store.cpp prepare.cpp prune.cpp
  preparer.cpp recipe.cpp recompute.cpp reindex.cpp schedule.cpp share_rows.cpp siblings.cpp trace.cpp)
