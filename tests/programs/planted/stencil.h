// It is inlined, so a report must take the file's name from the right frame.
inline double stencil(const double *cells, long cell, long stride) {
    return (cells[cell - stride] + cells[cell + stride]) / 2; // crash
}
