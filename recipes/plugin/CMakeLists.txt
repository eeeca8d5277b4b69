cmake_minimum_required(VERSION 3.26...4.1)
project(demo_plugin VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

find_package(Python REQUIRED COMPONENTS Development.SABIModule)
# From the runtime's wheel, in the build environment. It brings the link kit along.
find_package(demo_runtime REQUIRED)

# `wheelfix build --sm` sets CUDAARCHS. With plain pip, set it yourself.
if(NOT "$ENV{CUDAARCHS}" STREQUAL "" OR CMAKE_CUDA_ARCHITECTURES)
  enable_language(CUDA)
  add_library(demo_plugin SHARED src/group_norm.cpp src/group_norm.cu)
  target_compile_definitions(demo_plugin PRIVATE DEMO_WITH_CUDA)
else()
  message(STATUS "CUDAARCHS names no GPU: building the CPU path only")
  add_library(demo_plugin SHARED src/group_norm.cpp)
endif()
set_target_properties(demo_plugin PROPERTIES EXPORT_NAME plugin)
target_link_libraries(demo_plugin PUBLIC demo::runtime)
# Nothing calls into the plugin, so a linker would drop it, and its registration with it.
wheelfix_force_link(demo_plugin)

python_add_library(_plugin MODULE src/module.cpp USE_SABI 3.10 WITH_SOABI)
target_link_libraries(_plugin PRIVATE demo_plugin)

wheelfix_install_package(demo_plugin TARGETS demo_plugin _plugin NAMESPACE demo:: DEPENDS demo_runtime)
