/* Calls the procedures that the other programs leave out, and checks what they do. It takes three ranks. */
#include "communicators.h"
#include "datatypes.h"
#include "files.h"
#include "messages.h"
#include "objects.h"
#include "tools.h"
#include "windows.h"

int main(void) {
    start();
    CHECK(size == 3);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    messages(), datatypes(), communicators(), windows(), files(), objects(), tools();
    return MPI_Finalize();
}
