# What find_package reads for any of Poplar's libraries. Each of them is libpoplar.
get_filename_component(tilerun_sdk "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
foreach(library poplar poplin popnn popops popsparse poputil)
  if(NOT TARGET ${library})
    add_library(${library} INTERFACE IMPORTED)
    set_target_properties(${library} PROPERTIES
      INTERFACE_INCLUDE_DIRECTORIES "${tilerun_sdk}/include"
      INTERFACE_LINK_LIBRARIES "${tilerun_sdk}/lib/libpoplar.so")
  endif()
endforeach()
