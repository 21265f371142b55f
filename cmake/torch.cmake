# Defines lora_torch, the LibTorch that Python's `torch` uses, if there is one with CUDA. Python is
# asked directly, since find_package(Torch) wants a CUDA compiler set up just as its own was.
option(LORA_WITH_TORCH "Build the GPU worker if PyTorch is installed" ON)
find_program(LORA_PYTHON NAMES python3 python DOC "The Python whose PyTorch the worker links")

set(lora_torch_query [[
import os, torch
assert torch.version.cuda, "this PyTorch has no CUDA"
loaded = [line.split(None, 5)[-1].strip() for line in open("/proc/self/maps") if "libcudart" in line]
root = os.path.dirname(torch.__file__)
# conda keeps the libraries above the package, and they find their own only from there.
real = os.path.dirname(os.path.realpath(root + "/lib/libtorch_cuda.so"))
libraries = real if os.path.realpath(root).startswith(real) else root + "/lib"
cudart = os.path.dirname(loaded[0]) if loaded else libraries
print(root, libraries, int(torch.compiled_with_cxx11_abi()), cudart, sep=";")
]])

# Importing torch takes seconds, so the answer is kept while it is still good.
if(LORA_WITH_TORCH AND
   NOT (LORA_TORCH_PYTHON STREQUAL LORA_PYTHON AND EXISTS "${LORA_TORCH_LIBRARY_DIR}"))
  unset(LORA_TORCH_DIR CACHE)
  execute_process(COMMAND ${LORA_PYTHON} -c "${lora_torch_query}"
    RESULT_VARIABLE failed OUTPUT_VARIABLE answer ERROR_VARIABLE complaint
    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_STRIP_TRAILING_WHITESPACE)
  if(failed)
    string(REGEX REPLACE ".*\n" "" complaint "${complaint}")
    message(STATUS "No GPU worker, so times will be estimates: ${LORA_PYTHON}: ${complaint}")
  else()
    string(REGEX REPLACE ".*\n" "" answer "${answer}")
    foreach(name LORA_TORCH_DIR LORA_TORCH_LIBRARY_DIR LORA_TORCH_CXX11_ABI LORA_TORCH_CUDART_DIR)
      list(POP_FRONT answer value)
      set(${name} ${value} CACHE INTERNAL "")
    endforeach()
    set(LORA_TORCH_PYTHON ${LORA_PYTHON} CACHE INTERNAL "")
    message(STATUS "Found PyTorch: ${LORA_TORCH_DIR}")
  endif()
endif()

if(LORA_WITH_TORCH AND LORA_TORCH_DIR)
  add_library(lora_torch INTERFACE)
  target_include_directories(lora_torch SYSTEM INTERFACE
    ${LORA_TORCH_DIR}/include ${LORA_TORCH_DIR}/include/torch/csrc/api/include)
  target_compile_definitions(lora_torch INTERFACE _GLIBCXX_USE_CXX11_ABI=${LORA_TORCH_CXX11_ABI})
  # No symbol of torch_cuda is named, but loading it is what registers its kernels. A RUNPATH, unlike
  # an RPATH, yields to LD_LIBRARY_PATH.
  target_link_options(lora_torch INTERFACE
    LINKER:--no-as-needed,--enable-new-dtags,--allow-shlib-undefined)
  foreach(library torch_cuda torch_cpu c10_cuda c10)
    target_link_libraries(lora_torch INTERFACE ${LORA_TORCH_LIBRARY_DIR}/lib${library}.so)
  endforeach()
  target_link_libraries(lora_torch INTERFACE CUDA::cudart)
endif()
