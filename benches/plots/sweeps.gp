# Draws sweep.tsv as latency.svg and bandwidth.svg.
set terminal svg size 720, 400 font "sans-serif,12" background "white" noenhanced
set datafile separator tab
set logscale x 2
set logscale y 10
set xrange [1:2**22]
set xtics 16
set format x "%.0b %BB"
set xlabel "Message"
set grid
set key top left
# In the order of the table's columns.
array names = ["MPICH", "MVAPICH", "Intel MPI", "Ferrule"]
array colours = ["#999999", "#009e73", "#d55e00", "#0072b2"]
array benchmarks = ["latency", "bw"]
array files = ["latency.svg", "bandwidth.svg"]
array units = ["Microseconds, lower is better", "MB/s, higher is better"]
do for [b = 1:2] {
    set output files[b]
    set title "osu_".benchmarks[b].", two ranks on one node"
    set ylabel units[b]
    plot for [i = 1:4] "< grep -P '^".benchmarks[b]."\\t' sweep.tsv" using 2:(column(i + 2)) with lines \
        linewidth (i == 4 ? 3 : 1.5) linecolor rgb colours[i] title names[i]
}
