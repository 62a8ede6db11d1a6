# Draws versus.txt as speed-up.svg: a bar for each row, with its target.
rows = "< awk '$1 ~ \"/\" { print $1, $(NF - 1), $NF }' versus.txt"
stats rows using 2 nooutput
set terminal svg size 720, 90 + 18 * STATS_records font "sans-serif,12" background "white" noenhanced
set output "speed-up.svg"
set logscale x 2
set xrange [0.25:512]
set yrange [STATS_records - 0.3:-0.7]
set xlabel "Time of the fastest other library ÷ Ferrule's"
set ytics scale 0
set grid xtics
set key above
set style fill solid noborder
plot rows using 2:0:(1):2:($0 - 0.35):($0 + 0.35):ytic(1) with boxxyerror linecolor "#0072b2" title "speed-up", \
    rows using 3:0 with points pointtype 7 pointsize 0.5 linecolor "#d55e00" title "target"
