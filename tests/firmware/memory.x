/* The budget: the program links only if it fits. Of 8 KiB of RAM, statics may not use the stack's. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 48K
  STACK : ORIGIN = 0x20000000, LENGTH = 2560
  RAM   : ORIGIN = 0x20000000 + LENGTH(STACK), LENGTH = 8K - LENGTH(STACK)
}

/* The stack is lowest, so that it overflows out of RAM and not into the statics. */
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_stack_end = ORIGIN(STACK);
