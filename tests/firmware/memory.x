/* The budget: the program links only if it fits. Statics may not use the stack's part of the RAM. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 64K
  STACK : ORIGIN = 0x20000000, LENGTH = 5K
  RAM   : ORIGIN = 0x20000000 + LENGTH(STACK), LENGTH = 20K - LENGTH(STACK)
}

/* The stack is lowest, so that it overflows out of RAM and not into the statics. */
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_stack_end = ORIGIN(STACK);
