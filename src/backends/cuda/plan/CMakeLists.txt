target_sources(tenslet_objects PRIVATE plan.cpp make_plan.cpp print.cpp)
target_sources(tenslet_objects PRIVATE space.cpp map.cpp reduce.cpp rows.cpp)

target_sources(tenslet_objects PRIVATE matmul.cpp attention.cpp)
