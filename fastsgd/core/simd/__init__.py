"""Vector instructions for kernels. All LLVM IR is written here."""
